package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
)

// session is one run of one command. It reads flags (flags.go), prints (output.go), and closes what was opened (source.go).
type session struct {
	*cli.Context
	ctx context.Context
	// out is standard output. A failed write is reported when the command ends.
	out     *bufio.Writer
	screen  screen
	opened  []io.Closer
	spinner *spinner
	// cluster is the source that the flags name, once it is open.
	cluster *source.Source
	// health is that of live etcd's members, once they have been asked.
	health *etcdstore.Health
}

// action adapts a command's function to urfave/cli.
func action(run func(*session) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		s := &session{Context: c, ctx: c.Context, out: bufio.NewWriterSize(os.Stdout, 64<<10), screen: screenOf(os.Stdout)}
		err := run(s)
		s.idle()
		if flushErr := s.out.Flush(); flushErr != nil && (err == nil || errors.Is(err, errFound)) {
			err = fmt.Errorf("writing the output: %w", flushErr)
		}
		if overwritten := s.checkFilesUnchanged(); overwritten != nil {
			err = overwritten
		}
		for _, closer := range slices.Backward(s.opened) {
			if closeErr := closer.Close(); closeErr != nil {
				s.sayf("warning: %v", closeErr)
			}
		}
		return err
	}
}

// closeLater closes something when the command ends.
func (s *session) closeLater(closer io.Closer) { s.opened = append(s.opened, closer) }
