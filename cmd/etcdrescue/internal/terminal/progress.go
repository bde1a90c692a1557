package terminal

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

// spinner draws one line of progress on a terminal, until something is next printed.
type spinner struct {
	done, total atomic.Int64
	stop, gone  chan struct{}
	due         time.Time
	// resultsToFile is set if standard output is a file, so that printing a result cannot garble the progress line.
	resultsToFile bool
}

// IsTerminal reports whether a person may be at the other end of a file.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// isFile is false for a terminal, and for a pipe, whose reader may write to the terminal.
func isFile(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 && !IsTerminal(file)
}

// Busy shows label while work goes on. Calling the returned function turns the spinner into a bar.
func (t *Terminal) Busy(label string) (advance func(done, total int64)) {
	sp := &spinner{stop: make(chan struct{}), gone: make(chan struct{}), due: time.Now().Add(progressDelay)}
	// Several quick steps in a row are slow work too.
	if t.spinner != nil {
		sp.due = t.spinner.due
	}
	t.Idle()
	if IsTerminal(os.Stderr) {
		_ = t.out.Flush()
		sp.resultsToFile = isFile(os.Stdout)
		t.spinner = sp
		go sp.draw(Escape(label))
	}
	return func(done, total int64) {
		sp.done.Store(done)
		sp.total.Store(total)
	}
}

// clearProgressForResult clears the progress line if a result that is about to be printed could land on it.
func (t *Terminal) clearProgressForResult() {
	if t.spinner != nil && !t.spinner.resultsToFile {
		t.Idle()
	}
}

// Idle clears the progress line.
func (t *Terminal) Idle() {
	if t.spinner != nil {
		close(t.spinner.stop)
		<-t.spinner.gone
		t.spinner = nil
	}
}

func (sp *spinner) draw(label string) {
	defer close(sp.gone)
	var bar *progressbar.ProgressBar
	var barTotal int64
	for wait := time.Until(sp.due); ; wait = 100 * time.Millisecond {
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
			bar = progressbar.NewOptions64(cmp.Or(total, -1), progressbar.OptionSetWriter(os.Stderr),
				progressbar.OptionSetDescription(label), progressbar.OptionSetSpinnerChangeInterval(0))
			barTotal = total
		}
		// A bar that reaches its total finishes for good, and can no longer be cleared.
		done := max(0, min(sp.done.Load(), total-1))
		// The library draws only when the percentage rises, and a spinner's never does.
		_ = bar.Set64(done)
		if done == 0 {
			_ = bar.RenderBlank()
		}
	}
}
