cubby_folder(SOURCES archive_input.cpp change_finder.cpp docker_ignore.cpp extract.cpp ignore.cpp mounted_root.cpp
                     tar_entry.cpp tar_reader.cpp tar_writer.cpp watcher.cpp
             USES base
             PRIVATE static_archive)
