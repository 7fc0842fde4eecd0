interlock_test(compute USES compute)
