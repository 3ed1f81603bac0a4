cubby_folder(SOURCES json.cpp yaml.cpp USES base PUBLIC nlohmann_json::nlohmann_json PRIVATE PkgConfig::yaml)
