cubby_folder(SOURCES client.cpp curl.cpp USES base crypto PUBLIC CURL::libcurl)
