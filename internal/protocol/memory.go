package protocol

// NearLimit reports whether a v1 cgroup with this peak use may have run into its limit. A large allocation fails a little
// short of the limit.
func NearLimit(peak, limit int64) bool { return peak >= limit-limit/16 }
