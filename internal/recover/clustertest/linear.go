package clustertest

import (
	"runtime"
	"testing"
)

// RequireLinear fails a test if some work grows much faster than its input. prepare sets up an input of size n, and returns the
// work. It compares allocated bytes, which unlike time do not depend on the machine's load, so the test must not be parallel.
func RequireLinear(t testing.TB, prepare func(n int) (work func())) {
	t.Helper()
	allocated := func(n int) uint64 {
		var before, after runtime.MemStats
		work := prepare(n)
		runtime.ReadMemStats(&before)
		work()
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	const n = 500
	if small, large := allocated(n), allocated(4*n); large > 6*small {
		t.Errorf("4 times the input allocates %d times the memory: %d bytes against %d", large/small, large, small)
	}
}
