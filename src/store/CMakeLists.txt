cubby_folder(SOURCES access.cpp belongings.cpp catalog.cpp checkpoints.cpp collection.cpp contents.cpp database.cpp directory.cpp environments.cpp hash.cpp
                     holdings.cpp images.cpp novelty.cpp object_index.cpp object_store.cpp object_writer.cpp output_log.cpp pack.cpp reach.cpp
                     schema.cpp tree_editor.cpp
             USES base wire
             PRIVATE OpenSSL::Crypto PkgConfig::zstd SQLite::SQLite3)
