interlock_test(host_kernels USES algorithms prove SOURCES hierarchical_test.cpp routing_test.cpp)
