cubby_folder(SOURCES account.cpp door.cpp elevator.cpp file_details.cpp file_operations.cpp file_watch.cpp guest.cpp 
                     process_tree.cpp relay.cpp rename_helper.cpp scratch.cpp shepherd.cpp sudo.cpp task.cpp
             USES base tree wire)

if(CUBBY_GUEST)
  add_custom_target(cubby-guest ALL COMMAND ${CMAKE_COMMAND} -E copy_if_different "${CUBBY_GUEST}"
                                            "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/cubby-guest")
else()
  add_executable(cubby-guest main.cpp)
  target_link_libraries(cubby-guest PRIVATE cubby_guest)
  cubby_link_statically(cubby-guest)
  install(TARGETS cubby-guest DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cubby)
endif()
