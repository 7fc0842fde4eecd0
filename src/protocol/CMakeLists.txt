interlock_module(protocol USES support)
