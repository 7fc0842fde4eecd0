interlock_module(capi USES runtime formats)
