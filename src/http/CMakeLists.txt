cubby_folder(SOURCES exchange.cpp forward.cpp message.cpp multipart.cpp reader.cpp relay.cpp request.cpp server.cpp USES base async)
