package cmdline

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// WriteReference writes the help of every command as Markdown.
func WriteReference(out io.Writer, app *cli.App) {
	page := markdownPage{out}
	page.description(app.Description)
	page.block("## Global flags")
	page.flags(app.Flags)
	eachDocumented("", app.Commands, func(name string, command *cli.Command) {
		page.block("## " + name)
		if command.ArgsUsage != "" {
			page.block("`" + name + " " + command.ArgsUsage + "`")
		}
		page.description(purposeOf(command) + "\n" + command.Description)
		page.flags(command.Flags)
	})
}

type markdownPage struct{ out io.Writer }

var markdownEscapes = strings.NewReplacer("<", `\<`, "*", `\*`, "|", `\|`)

func (p markdownPage) block(text string) { _, _ = fmt.Fprint(p.out, "\n"+text+"\n") }

func (p markdownPage) description(text string) {
	prose, examples, _ := strings.Cut(text, "Examples:\n")
	p.block(markdownEscapes.Replace(strings.TrimSpace(prose)))
	if examples != "" {
		p.block("```sh" + strings.ReplaceAll("\n"+examples, "\n  ", "\n") + "\n```")
	}
}

func (p markdownPage) flags(flags []cli.Flag) {
	rows := []string{"| Flag | |", "|---|---|"}
	for _, flag := range flags {
		if flag != cli.HelpFlag {
			spelling, meaning := describeFlag(flag)
			rows = append(rows, "| `"+spelling+"` | "+markdownEscapes.Replace(meaning)+" |")
		}
	}
	if len(rows) > 2 {
		p.block(strings.Join(rows, "\n"))
	}
}
