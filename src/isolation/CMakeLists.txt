cubby_folder(SOURCES container/blank.cpp container/boot_steps.cpp container/cgroup.cpp container/cgroup_roots.cpp
                     container/claim.cpp container/container.cpp container/container_tier.cpp container/criu.cpp
                     container/diagnosis.cpp container/freezer.cpp container/host.cpp container/keeper_client.cpp
                     container/memory.cpp container/mount_maker.cpp container/mounts.cpp container/network.cpp
                     container/overlay_maker.cpp container/process_image.cpp container/spare_roots.cpp container/staging.cpp
                     container/syscall_filter.cpp container/user_namespace.cpp container/warded_machine.cpp
                     gvisor/bundle.cpp gvisor/gvisor_machine.cpp gvisor/gvisor_tier.cpp gvisor/network.cpp
                     isolate/isolate_tier.cpp
                     microvm/command_line.cpp microvm/kernel.cpp microvm/microvm.cpp
                     microvm/microvm_tier.cpp
                     disk_quota.cpp programs.cpp run_directories.cpp tiers.cpp
             USES base tree async wire image
             PRIVATE PkgConfig::nftnl PkgConfig::seccomp nlohmann_json::nlohmann_json static_archive)

# The keeper forks for every sandbox, so it is as small as can be: no event loop, no shared library.
add_executable(cubby-keeper container/keeper.cpp container/boot.cpp container/boot_steps.cpp container/errands.cpp
                            container/mounts.cpp container/warden_steps.cpp gvisor/warden.cpp microvm/file_server.cpp
                            microvm/node_table.cpp microvm/qemu.cpp microvm/saved_nodes.cpp microvm/warden.cpp)
target_include_directories(cubby-keeper PRIVATE "${PROJECT_BINARY_DIR}/include/isolation")
target_link_libraries(cubby-keeper PRIVATE cubby_base cubby_wire cubby_guest)
cubby_link_statically(cubby-keeper)
install(TARGETS cubby-keeper DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cubby)

# The daemon looks for its runtimes beside the keeper. Every build of a checkout shares one copy of them.
install(PROGRAMS "${PROJECT_SOURCE_DIR}/scripts/install-runtimes" DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cubby)
file(MAKE_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
foreach(path scripts/install-runtimes build/runtimes)
  get_filename_component(name ${path} NAME)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${path}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}" SYMBOLIC)
endforeach()
