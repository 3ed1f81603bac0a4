cubby_folder(SOURCES access.cpp creation.cpp engine.cpp file_attributes.cpp first_files.cpp keys.cpp past.cpp pools.cpp projects.cpp recovery.cpp roaming.cpp
                     template_making.cpp templates.cpp transfer.cpp upkeep.cpp volume_files.cpp volumes.cpp
                     environments/creation.cpp environments/diagnosis.cpp environments/environments.cpp
                     environments/forks.cpp environments/health.cpp environments/history.cpp environments/init.cpp
                     environments/logs.cpp environments/mock_service.cpp environments/room.cpp environments/traffic.cpp
                     replay/repeat.cpp replay/replay.cpp replay/run.cpp replay/stage.cpp
             USES base tree async wire http crypto store guest replay gateway image mock isolation snapshot sandbox build blueprint)
