// Package pause waits in a way that can be interrupted.
package pause

import (
	"context"
	"time"
)

// For waits for the duration, and reports false if it was interrupted.
func For(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
