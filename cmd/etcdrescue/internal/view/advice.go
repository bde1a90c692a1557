package view

import (
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// restartFirstAdvice holds for every fix that bypasses a controller or a server, so it is printed once and not with each.
const restartFirstAdvice = "Where a missing controller or server can be started again, that is gentler than any fix here."

// fixPrinter prints fixes under one cause.
type fixPrinter struct {
	out    *terminal.Terminal
	indent string
	// effects adds what the forecast says beyond the risk.
	effects bool
}

// printSteps prints what must be run, in order. It leaves out the alternatives.
func (p fixPrinter) printSteps(advice diagnose.Advice) {
	p.printEach(terminal.Caution, "Required first", advice.Required)
	if advice.InDoubt {
		p.printEach(terminal.Heading, "If the deletion was a mistake", advice.Cancel)
	}
	for i, fix := range advice.Next {
		p.print(terminal.Heading, stepLabel(advice, i), fix)
	}
}

// stepLabel introduces advice.Next[i].
func stepLabel(advice diagnose.Advice, i int) string {
	switch {
	case i > 0 && advice.Next[i-1].Role == diagnose.Harmless:
		return "Then, if need be"
	case i > 0:
		return "Then also"
	case advice.InDoubt:
		return "If it was meant"
	case advice.Next[i].Role == diagnose.Harmless:
		return "Next"
	}
	return "Fix"
}

func (p fixPrinter) printAlternatives(fixes []diagnose.Fix) {
	for _, fix := range fixes {
		switch {
		case fix.Role == diagnose.Harmless:
			p.print(terminal.Heading, "Without changing anything", fix)
		case fix.Via == diagnose.ViaEtcd:
			p.print(terminal.Heading, "Or, through etcd", fix)
		default:
			p.print(terminal.Heading, "Or", fix)
		}
	}
}

func (p fixPrinter) printEach(tone terminal.Tone, label string, fixes []diagnose.Fix) {
	for _, fix := range fixes {
		p.print(tone, label, fix)
	}
}

// print puts the command last, so that its risk is read before it is pasted.
func (p fixPrinter) print(tone terminal.Tone, label string, fix diagnose.Fix) {
	inner := p.indent + "  "
	p.out.PrintWrappedAs(tone, p.indent, inner+"  ", label+": "+fix.Action)
	switch {
	case fix.Role == diagnose.Required:
	case fix.CostsData():
		p.out.PrintWrappedAs(terminal.Danger, inner+"Risk: ", inner, fix.Risk)
	default:
		p.out.PrintWrapped(inner+"Risk: ", inner, fix.Risk)
	}
	if p.effects && len(fix.Summary) > 0 {
		p.out.PrintWrapped(inner+"Effects: ", inner, strings.Join(fix.Summary, " "))
	}
	p.out.PrintCommand(inner, fix.Command)
}

// bypassesController reports whether the next step does without a controller or server that an alternative would go and check.
func bypassesController(advice diagnose.Advice) bool {
	return len(advice.Next) > 0 && advice.Next[0].Role == diagnose.Remedy && !advice.InDoubt &&
		len(advice.Others) > 0 && advice.Others[0].Role == diagnose.Harmless && advice.Others[0].Via == diagnose.ViaAPI
}

func severityTone(severity diagnose.Severity) terminal.Tone {
	if severity == diagnose.Problem {
		return terminal.Caution
	}
	return terminal.Faint
}
