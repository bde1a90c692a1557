package command

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
)

func TestEveryRunbookIsATopicThatNoCommandHides(t *testing.T) {
	files, err := filepath.Glob("../../../../docs/runbooks/*.md")
	if err != nil || len(files) == 0 {
		t.Fatal(files, err)
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".md")
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		ordered, err := cmdline.Order(testApp(), []string{"help", name})
		pages := pagesOn(name)
		if !slices.Equal(ordered, []string{topicCommandName, "--", name}) || len(pages) != 1 || !strings.HasPrefix(string(text), "# "+pages[0].Title()+"\n") {
			t.Errorf("help %s runs %q (%v), and finds %d pages", name, ordered, err, len(pages))
		}
	}
}

func TestAdviceIsOnlyForWordsThatAreNoCommand(t *testing.T) {
	for word := range guide().Advice {
		if testApp().Command(word) != nil {
			t.Errorf("%s is a command, so its advice is never given", word)
		}
	}
}

func TestHelpListsEveryCommand(t *testing.T) {
	app := testApp()
	var page strings.Builder
	cmdline.PrintHelp(&page, "", app)
	for _, command := range app.VisibleCommands() {
		if !strings.Contains(page.String(), "\n  "+command.Name+" ") {
			t.Errorf("--help lacks %s, which needs a group", command.Name)
		}
	}
}
