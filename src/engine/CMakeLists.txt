cubby_folder(SOURCES access.cpp creation.cpp engine.cpp file_attributes.cpp first_files.cpp keys.cpp past.cpp pools.cpp projects.cpp
                     template_making.cpp templates.cpp transfer.cpp upkeep.cpp volume_files.cpp volumes.cpp
             USES base tree async wire crypto store guest gateway image isolation snapshot sandbox build)
