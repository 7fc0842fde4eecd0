interlock_module(kernel USES support)
