if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(tracer call.cpp file_numbers.cpp filter.cpp listings.cpp machine_calls.cpp open_calls.cpp random_calls.cpp
             status_calls.cpp time_calls.cpp tracer.cpp vdso.cpp wait_calls.cpp)
else()
  set(tracer no_tracer.cpp)
endif()
list(TRANSFORM tracer PREPEND determinism/)

cubby_folder(SOURCES account.cpp command.cpp door.cpp elevator.cpp file_details.cpp file_operations.cpp file_watch.cpp guest.cpp
                     isolate.cpp process_tree.cpp relay.cpp rename_helper.cpp scratch.cpp shepherd.cpp sudo.cpp task.cpp
                     determinism/file_times.cpp determinism/logical_clock.cpp ${tracer}
                     vm/init.cpp vm/steward.cpp vm/tunnel.cpp
             USES base tree wire)

# For the linter's sake, where it is not built.
add_library(cubby_no_tracer OBJECT EXCLUDE_FROM_ALL determinism/no_tracer.cpp)
target_link_libraries(cubby_no_tracer PRIVATE cubby_guest)

if(CUBBY_GUEST)
  add_custom_target(cubby-guest ALL COMMAND ${CMAKE_COMMAND} -E copy_if_different "${CUBBY_GUEST}"
                                            "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/cubby-guest")
else()
  add_executable(cubby-guest main.cpp)
  target_link_libraries(cubby-guest PRIVATE cubby_guest)
  cubby_link_statically(cubby-guest)
  install(TARGETS cubby-guest DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cubby)
endif()
