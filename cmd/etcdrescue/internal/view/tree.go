package view

import "github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"

// treeNode is a line of a tree, with the lines below it.
type treeNode struct {
	text     string
	children []treeNode
	// more, if set, ends the children, and says what was left out of them.
	more string
}

func (n treeNode) print(out *terminal.Terminal, lead, indent string) {
	// Wrapped lines continue the vertical line down to the children.
	branch := "    "
	if len(n.children) > 0 || n.more != "" {
		branch = "│   "
	}
	out.PrintWrapped(lead, indent+branch, n.text)
	for i, child := range n.children {
		if i == len(n.children)-1 && n.more == "" {
			child.print(out, indent+"└─ ", indent+"   ")
		} else {
			child.print(out, indent+"├─ ", indent+"│  ")
		}
	}
	if n.more != "" {
		out.Printf("%s└─ %s", indent, n.more)
	}
}
