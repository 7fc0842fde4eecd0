interlock_test(protocol USES protocol)
# Unoptimised code would keep every access in order and leave the two processes little to race about.
target_compile_options(test_protocol PRIVATE -O2)
