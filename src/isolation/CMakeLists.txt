cubby_folder(SOURCES container/blank.cpp container/cgroup.cpp container/cgroup_roots.cpp container/claim.cpp
                     container/container.cpp container/container_tier.cpp container/diagnosis.cpp
                     container/freezer.cpp container/keeper_client.cpp container/mount_maker.cpp container/mounts.cpp
                     container/network.cpp container/overlay_maker.cpp container/spare_roots.cpp
                     container/syscall_filter.cpp container/user_namespace.cpp disk_quota.cpp run_directories.cpp
             USES base tree async wire image
             PRIVATE PkgConfig::nftnl PkgConfig::seccomp)

# The keeper forks for every sandbox, so it is as small as can be: no event loop, no shared library.
add_executable(cubby-keeper container/keeper.cpp container/boot.cpp container/mounts.cpp)
target_include_directories(cubby-keeper PRIVATE "${PROJECT_BINARY_DIR}/include/isolation")
target_link_libraries(cubby-keeper PRIVATE cubby_base cubby_wire)
cubby_link_statically(cubby-keeper)
install(TARGETS cubby-keeper DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cubby)
