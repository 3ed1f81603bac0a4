cubby_folder(SOURCES inference.cpp mock_reader.cpp read.cpp reader.cpp service_reader.cpp spelling.cpp variables.cpp
             USES base document wire image gateway mock isolation sandbox)
