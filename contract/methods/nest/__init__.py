"""The nest method: several products fused into loops over compressed fibers."""
