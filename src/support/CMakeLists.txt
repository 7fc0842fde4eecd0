interlock_module(support LINKS fmt::fmt Threads::Threads)
set_source_files_properties(types.cpp PROPERTIES COMPILE_DEFINITIONS INTERLOCK_VERSION="${PROJECT_VERSION}")
