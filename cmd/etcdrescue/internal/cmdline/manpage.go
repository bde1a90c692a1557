package cmdline

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// WriteManPage writes the help of every command as one page. urfave/cli's own man page leaves out the descriptions, and so the examples.
func WriteManPage(out io.Writer, app *cli.App) {
	page := roffPage{out}
	page.request(fmt.Sprintf(`TH ETCDRESCUE 1 "" %q`, "etcdrescue "+app.Version), "")
	page.request("nh", "") // no hyphenation: an added hyphen would pass for part of a flag or a variable
	page.request("SH NAME", app.Name+" - "+app.Usage)
	page.request("SH SYNOPSIS", app.Name+" COMMAND [ARGUMENT...] [FLAG...]")
	page.request("SH DESCRIPTION", "")
	page.description(app.Description)
	page.request("SH WHERE TO START", "")
	for _, symptom := range guideOf(app).Symptoms {
		page.request("PP", symptom.Name+": "+symptom.Seen)
		page.request("nf", strings.Join(symptom.Commands, "\n"))
		page.request("fi", "")
	}
	page.request("SH GLOBAL FLAGS", "")
	page.flags(app.Flags)
	page.request("SH COMMANDS", "")
	eachDocumented(app.Name, app.Commands, func(name string, command *cli.Command) {
		page.request("SS", strings.TrimSpace(name+" "+command.ArgsUsage))
		page.description(purposeOf(command) + "\n\n" + command.Description)
		page.flags(command.Flags)
	})
	page.request("SH SEE ALSO", "The manual and the runbooks, in /usr/share/doc/etcdrescue. "+app.Name+" help NAME prints one.")
}

type roffPage struct{ out io.Writer }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")

// request writes a roff request, and the text that it applies to.
func (p roffPage) request(request, text string) {
	_, _ = fmt.Fprint(p.out, "."+request+roffEscapes.Replace(strings.TrimSuffix("\n"+text, "\n"))+"\n")
}

func (p roffPage) description(text string) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if !strings.HasPrefix(paragraph, "Examples:") {
			p.request("PP", paragraph)
			continue
		}
		p.request("PP", "")
		p.request("nf", paragraph)
		p.request("fi", "")
	}
}

func (p roffPage) flags(flags []cli.Flag) {
	for _, flag := range flags {
		spelling, meaning := describeFlag(flag)
		p.request("TP", "")
		p.request("B", spelling+"\n"+meaning)
	}
}
