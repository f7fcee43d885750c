# Installs the program, the library and the files that find it. No installed file names the prefix, so it can move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/system_libraries.cmake)

install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES third_party/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/third_party)

# Dependencies outside the system's folders, such as a conda environment's or a cluster's MPI, are found where they were.
set_target_properties(fp8train PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

if(FP8TRAIN_BUILD_APPS)
  set_target_properties(fp8train_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(BUILD_SHARED_LIBS)
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET fp8train_cli APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  endif()
  install(TARGETS fp8train_cli)
  install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/fp8train)
endif()

if(FP8TRAIN_HAS_ARROW)
  install(TARGETS fp8train_arrow)
endif()

if(FP8TRAIN_PORTABLE) # Its library needs objects that only its program is given.
  return()
endif()

set(libraries fp8train)
set(pkg_config_libs -lfp8train)
if(NOT BUILD_SHARED_LIBS)
  # Users link what the archives need by file, and so need neither its headers nor its CMake packages.
  list(APPEND libraries fp8train_cuda)
  fp8train_system_libraries(system_names system_folders ${libraries})
  foreach(library ${libraries})
    get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "$<BUILD_INTERFACE:${links}>")
  endforeach()
  set_property(TARGET fp8train APPEND PROPERTY INTERFACE_LINK_LIBRARIES $<INSTALL_INTERFACE:fp8train::fp8train_cuda>)
  set_property(TARGET fp8train_cuda APPEND PROPERTY INTERFACE_LINK_LIBRARIES $<INSTALL_INTERFACE:fp8train::fp8train>)

  list(TRANSFORM system_folders PREPEND -L OUTPUT_VARIABLE folder_flags)
  list(TRANSFORM system_names PREPEND -l OUTPUT_VARIABLE name_flags)
  get_target_property(link_options fp8train INTERFACE_LINK_OPTIONS)
  list(TRANSFORM link_options REPLACE "^LINKER:" "-Wl,")
  string(JOIN " " pkg_config_libs
    -Wl,--start-group -lfp8train -lfp8train_cuda -Wl,--end-group ${folder_flags} ${name_flags} ${link_options})
endif()

install(TARGETS ${libraries} EXPORT fp8train INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/fp8train TYPE INCLUDE)

set(generated ${PROJECT_BINARY_DIR}/package)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fp8train)
install(EXPORT fp8train NAMESPACE fp8train:: FILE fp8train-targets.cmake DESTINATION ${cmake_folder})
configure_file(cmake/fp8train-config.cmake.in ${generated}/fp8train-config.cmake @ONLY)
write_basic_package_version_file(${generated}/fp8train-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/fp8train-config.cmake ${generated}/fp8train-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/fp8train.pc.in ${generated}/fp8train.pc @ONLY)
install(FILES ${generated}/fp8train.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
