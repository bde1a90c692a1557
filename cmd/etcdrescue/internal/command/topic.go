package command

import (
	"context"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/manual"
)

const topicCommandName = "help-topic"

type topicOptions struct{ pages []manual.Page }

// topicCommand is what `help TOPIC` runs.
func topicCommand(g *globalOptions) *cli.Command {
	return &cli.Command{Name: topicCommandName, Hidden: true, Action: g.action(&topicOptions{})}
}

func (o *topicOptions) Complete(args arguments) error {
	topic := strings.Join(args.words, " ")
	if o.pages = pagesOn(topic); len(o.pages) > 0 {
		return nil
	}
	names := namesOf(manual.Runbooks(), func(page manual.Page) string { return page.Name })
	return exit.WithHint(exit.Usagef("there is no command or runbook %q", topic), "the runbooks are: %s", strings.Join(names, ", "))
}

// pagesOn finds the page of that name, or else a symptom's runbooks, or else those with the topic in their name or title.
func pagesOn(topic string) []manual.Page {
	if page, found := manual.Find(topic); found {
		return []manual.Page{page}
	}
	if i := slices.IndexFunc(symptoms, func(s cmdline.Symptom) bool { return s.Name == strings.ReplaceAll(topic, "-", " ") }); i >= 0 {
		var pages []manual.Page
		for _, name := range symptoms[i].Topics {
			if page, found := manual.Find(name); found {
				pages = append(pages, page)
			}
		}
		return pages
	}
	return slices.DeleteFunc(manual.Runbooks(), func(page manual.Page) bool {
		return !strings.Contains(strings.ToLower("runbooks "+page.Name+" "+page.Title()), strings.ToLower(topic))
	})
}

func (o *topicOptions) Run(_ context.Context, env *environment) error {
	if len(o.pages) == 1 {
		o.pages[0].Print(env.out)
	} else {
		manual.PrintChoices(env.out, o.pages)
	}
	return nil
}
