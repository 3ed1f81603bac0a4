cubby_folder(SOURCES entry.cpp playback.cpp script.cpp spool.cpp tape.cpp transcript.cpp
             USES base async wire http store)
