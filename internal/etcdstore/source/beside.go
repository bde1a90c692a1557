package source

import "context"

// OpenBeside opens and verifies a backup to restore from, by itself, with this source's prefixes and encryption keys. It is closed with this source.
func (s *Source) OpenBeside(ctx context.Context, path string) (*Source, error) {
	other, err := Open(ctx, Config{File: path, Unpack: s.config.Unpack, Beside: s, Restores: true, WillVerify: true, Observer: s.config.Observer})
	if err != nil {
		return nil, err
	}
	s.closeLater(other)
	return other, other.Verify(ctx)
}
