package manual

import (
	"path"
	"regexp"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

const fence = "```"

var (
	link     = regexp.MustCompile(`!?\[([^\]]+)\]\(([^)#\s]*)[^)\s]*\)`)
	listItem = regexp.MustCompile(`^(- |\d+\. )`)
	// tableCell allows a bar that a backslash protects.
	tableCell = regexp.MustCompile(`\|((?:\\\||[^|])*)`)
)

// Print fits the prose to the screen. Commands stay as they are written, so that they can be pasted.
func (p Page) Print(out *terminal.Terminal) {
	lines := strings.Split(strings.TrimSpace(p.text), "\n")
	for len(lines) > 0 {
		n := blockLength(lines)
		p.printBlock(out, lines[:n])
		lines = lines[n:]
	}
}

// blockLength counts the lines of the first block: code, a table, a heading, a paragraph, a list's item or an empty line.
func blockLength(lines []string) int {
	first := strings.TrimSpace(lines[0])
	if first == "" || strings.HasPrefix(first, "#") {
		return 1
	}
	for n := 1; n < len(lines); n++ {
		line := strings.TrimSpace(lines[n])
		if strings.HasPrefix(first, fence) {
			if line == fence {
				return n + 1
			}
		} else if line == "" || strings.HasPrefix(line, fence) || listItem.MatchString(line) {
			return n
		}
	}
	return len(lines)
}

func (p Page) printBlock(out *terminal.Terminal, lines []string) {
	switch first := strings.TrimSpace(lines[0]); {
	case first == "":
		out.Printf("")
	case strings.HasPrefix(first, fence):
		printCode(out, lines)
	case strings.HasPrefix(first, "#"):
		out.PrintWrappedAs(terminal.Heading, "", "", p.plain(strings.TrimLeft(first, "# ")))
	case strings.HasPrefix(first, "|"):
		p.printTable(out, lines)
	default:
		marker := listItem.FindString(first)
		text := strings.TrimPrefix(strings.TrimSpace(strings.Join(lines, " ")), marker)
		out.PrintWrapped(marker, strings.Repeat(" ", len(marker)), p.plain(text))
	}
}

func printCode(out *terminal.Terminal, lines []string) {
	indent := "  "
	if strings.Contains(strings.Join(lines, ""), "<<") {
		indent = "" // a pasted here-document would never end
	}
	for _, line := range lines {
		if !strings.HasPrefix(strings.TrimSpace(line), fence) {
			out.PrintAs(terminal.Command, "%s%s", indent, strings.ReplaceAll(line, "\t", "    "))
		}
	}
}

// printTable gives each row as a few lines, as columns of prose do not fit a terminal.
func (p Page) printTable(out *terminal.Terminal, lines []string) {
	header := cellsOf(lines[0])
	for _, line := range lines[min(2, len(lines)):] {
		lead := "- "
		for i, cell := range cellsOf(line) {
			if cell == "" {
				continue
			}
			if i < len(header) && header[i] != "" {
				cell = header[i] + ": " + cell
			}
			out.PrintWrapped(lead, "    ", p.plain(cell))
			lead = "  "
		}
	}
}

func cellsOf(row string) (cells []string) {
	for _, match := range tableCell.FindAllStringSubmatch(strings.TrimSpace(row), -1) {
		cells = append(cells, strings.TrimSpace(strings.ReplaceAll(match[1], `\|`, "|")))
	}
	return cells
}

// plain drops the emphasis, and gives for a link to another page the command that prints it.
func (p Page) plain(text string) string {
	return link.ReplaceAllStringFunc(strings.ReplaceAll(text, "**", ""), func(whole string) string {
		match := link.FindStringSubmatch(whole)
		words, target := match[1], match[2]
		if page, found := read(path.Join(path.Dir(p.file), target)); found {
			return words + " (`" + helpCommand(page.Name) + "`)"
		}
		if strings.Contains(target, "://") {
			return words + " (" + target + ")"
		}
		return words
	})
}
