cubby_folder(SOURCES bucket.cpp collection.cpp credentials.cpp download.cpp format.cpp packs.cpp parallel.cpp s3.cpp upload.cpp xml.cpp
             USES base wire crypto fetch store
             PRIVATE pugixml)
