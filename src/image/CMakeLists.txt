cubby_folder(SOURCES bare_image.cpp decompress.cpp documents.cpp host_etc.cpp host_image.cpp registry.cpp
                     root_builder.cpp saved.cpp unpack.cpp web.cpp
             USES base tree wire crypto fetch store
             PUBLIC nlohmann_json::nlohmann_json
             PRIVATE static_archive)
