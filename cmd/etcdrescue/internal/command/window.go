package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// windowOptions are --since and --until. An empty value is no time, so that an unset shell variable never widens the window.
type windowOptions struct {
	sinceText, untilText *string
	// since and until are zero where the window is open.
	since, until plan.Time
}

// flags adds them to a command's own.
func (o *windowOptions) flags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "since", Usage: "only from `TIME` on: " + timeExamples, Action: ifGiven(&o.sinceText)},
		&cli.StringFlag{Name: "until", Usage: "only up to `TIME`", DefaultText: "now", Action: ifGiven(&o.untilText)})
}

func (o *windowOptions) complete(now time.Time) (err error) {
	if o.sinceText != nil {
		if o.since, err = parsePastTime("--since ", *o.sinceText, now); err != nil {
			return err
		}
	}
	if o.untilText == nil {
		return nil
	}
	until, ok := moment.ParseEnd(*o.untilText, o.since.Instant, now)
	if !ok || until.IsZero() {
		return notATime("--until ", *o.untilText)
	}
	if until.Before(o.since.Instant) {
		return exit.Usagef("--until, %s, is before --since, %s", moment.Format(until), moment.Format(o.since.Instant))
	}
	o.until = plan.Time{Typed: *o.untilText, Instant: until.UTC()}
	return nil
}

func (o *windowOptions) window() timeline.Window {
	return timeline.Window{Since: o.since.Instant, Until: o.until.Instant}
}

// say says how each time was understood, unless it was typed in UTC.
func (o *windowOptions) say(out *terminal.Terminal) {
	say := func(flag string, t plan.Time) {
		if !t.IsZero() && !strings.HasSuffix(t.Typed, "Z") {
			out.Note(fmt.Sprintf("%s %s is %s", flag, t.Typed, moment.Format(t.Instant)))
		}
	}
	say("--since", o.since)
	say("--until", o.until)
}
