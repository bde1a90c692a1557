//go:build !linux

package scratch

import "errors"

// Linkable needs Linux.
func Linkable(string) (*File, error) { return nil, errors.ErrUnsupported }

// Link needs Linux.
func Link(_, _ string) error { return errors.ErrUnsupported }
