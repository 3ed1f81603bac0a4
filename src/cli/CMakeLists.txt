cubby_folder(SOURCES autostart.cpp bucket_commands.cpp changes.cpp client.cpp commands.cpp commit_exchange.cpp completion.cpp
                     connection.cpp copy_command.cpp credential_commands.cpp daemon_commands.cpp dependencies.cpp
                     docker_login.cpp doctor.cpp e2b_commands.cpp image_commands.cpp mcp_command.cpp mcp_exchange.cpp
                     blueprint_commands.cpp environment_commands.cpp environment_table.cpp progress.cpp state_commands.cpp
                     env_file.cpp folder_update.cpp forward.cpp git_config.cpp git_repository.cpp graph.cpp
                     history_commands.cpp job_commands.cpp network_commands.cpp output.cpp parser.cpp
                     presets/apt.cpp presets/formats.cpp presets/npm.cpp presets/pip.cpp presets/preset.cpp
                     project.cpp project_commands.cpp remote.cpp replay_commands.cpp requests.cpp sandbox_commands.cpp
                     service_commands.cpp session.cpp setup.cpp sleep_commands.cpp store_commands.cpp terminal.cpp
                     tiers.cpp tools.cpp
             USES base tree wire
             PUBLIC nlohmann_json::nlohmann_json
             PRIVATE CLI11::CLI11)

add_executable(cubby main.cpp)
target_link_libraries(cubby PRIVATE cubby_cli)
cubby_link_statically(cubby)
install(TARGETS cubby)
