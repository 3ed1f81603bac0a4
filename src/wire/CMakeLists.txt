cubby_folder(SOURCES codec.cpp guest_frames.cpp http_response.cpp image_name.cpp output_buffer.cpp stream_frames.cpp trap.cpp
             USES base)
