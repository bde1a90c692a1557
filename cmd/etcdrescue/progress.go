package main

import (
	"cmp"
	"os"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Quick work shows nothing, so that the screen does not flicker.
const progressDelay = 500 * time.Millisecond

// spinner draws one line of progress on a terminal, until the session next prints.
type spinner struct {
	done, total atomic.Int64
	stop, gone  chan struct{}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// busy shows label while work goes on. Calling the returned function turns the spinner into a bar.
func (s *session) busy(label string) (advance func(done, total int64)) {
	s.idle()
	sp := &spinner{stop: make(chan struct{}), gone: make(chan struct{})}
	if isTerminal(os.Stderr) {
		_ = s.out.Flush()
		s.spinner = sp
		go sp.draw(escape(label))
	}
	return func(done, total int64) {
		sp.done.Store(done)
		sp.total.Store(total)
	}
}

// idle clears the progress line.
func (s *session) idle() {
	if s.spinner != nil {
		close(s.spinner.stop)
		<-s.spinner.gone
		s.spinner = nil
	}
}

func (sp *spinner) draw(label string) {
	defer close(sp.gone)
	var bar *progressbar.ProgressBar
	var barTotal int64
	for wait := progressDelay; ; wait = 100 * time.Millisecond {
		select {
		case <-sp.stop:
			if bar != nil {
				_ = bar.Clear()
			}
			return
		case <-time.After(wait):
		}
		total := sp.total.Load()
		if bar == nil || total != barTotal {
			if bar != nil {
				_ = bar.Clear()
			}
			// To the library, a total of -1 means a spinner.
			bar, barTotal = progressbar.NewOptions64(cmp.Or(total, -1), progressbar.OptionSetWriter(os.Stderr),
				progressbar.OptionSetDescription(label), progressbar.OptionSetSpinnerChangeInterval(0)), total
		}
		// A bar that reaches its total finishes for good, and can no longer be cleared.
		_ = bar.Set64(max(0, min(sp.done.Load(), total-1)))
	}
}
