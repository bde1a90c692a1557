//go:build !linux

package survey

func (s *survey) readMounts() { s.gap("the mounts, which takes Linux") }
