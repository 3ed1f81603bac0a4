cubby_folder(SOURCES disk_watchdog.cpp doorkeeper.cpp file_operation.cpp guest_link.cpp guest_task.cpp job.cpp
                     journal.cpp network.cpp network_settings.cpp output_reader.cpp recorder.cpp recording.cpp
                     sandbox.cpp
                     sandbox_history.cpp sandbox_lease.cpp sandbox_machine.cpp sandbox_memory.cpp sandbox_network.cpp
                     sandbox_once.cpp sandbox_recording.cpp
                     sandbox_sleep.cpp saved_memory.cpp services.cpp settings.cpp spaces.cpp
                     stored_settings.cpp timeline.cpp tracker.cpp vault.cpp
             USES base tree async wire store replay gateway image isolation snapshot
             PRIVATE nlohmann_json::nlohmann_json)
