interlock_module(lower USES kernel compute)
