package etcdstore

import "errors"

// maxAttempts is ample: an API server has etcd compacted only every five minutes.
const maxAttempts = 4

// RetryCompacted calls attempt again if it fails with [ErrCompacted], a few times at most.
// Each attempt must pin a revision of its own, as the last one's may be gone.
func RetryCompacted(attempt func() error) (err error) {
	for range maxAttempts {
		if err = attempt(); !errors.Is(err, ErrCompacted) {
			break
		}
	}
	return err
}
