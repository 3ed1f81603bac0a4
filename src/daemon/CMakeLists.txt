cubby_folder(SOURCES config.cpp connector.cpp daemon.cpp logging.cpp startup.cpp
             USES base async document wire http crypto gateway isolation sandbox engine fleet api
             PRIVATE spdlog::spdlog)

add_executable(cubbyd main.cpp)
target_link_libraries(cubbyd PRIVATE cubby_daemon)
install(TARGETS cubbyd)
