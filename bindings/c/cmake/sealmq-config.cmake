# find_package(sealmq) gives the target sealmq::sealmq.
if(NOT TARGET sealmq::sealmq)
    get_filename_component(sealmq_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(sealmq::sealmq STATIC IMPORTED)
    set_target_properties(sealmq::sealmq PROPERTIES
        IMPORTED_LOCATION "${sealmq_prefix}/lib/libsealmq.a"
        INTERFACE_INCLUDE_DIRECTORIES "${sealmq_prefix}/include")
    unset(sealmq_prefix)
endif()
