package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/session/grant"
)

func imageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Pull, list and remove the images that sandboxes start from",
		Example: `  mitten image pull debian:12
  mitten image pull docker-archive:app.tar
  mitten image list
  mitten image remove debian:12`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var state stateFlags
	state.addTo(cmd, "the state `DIR` that keeps the images", "workspace")
	run := func(do func(context.Context, image.Store, []string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) (err error) {
			dir := config.DefaultState()
			if state.dir != "" {
				if dir, err = absolute(state.dir); err != nil {
					return fmt.Errorf("--state: %w", err)
				}
			} else if dir == "" {
				return hint.With(errors.New("there is no home folder to keep images in"), "name a folder with --state DIR")
			}
			return do(cmd.Context(), image.Store{State: dir}, args)
		}
	}
	list := &cobra.Command{Use: "list", Short: "List the stored images", Args: noArguments}
	asJSON := list.Flags().Bool("json", false, "print a JSON array")
	list.RunE = run(func(_ context.Context, s image.Store, _ []string) error { return listImages(s, *asJSON) })
	cmd.AddCommand(list, &cobra.Command{
		Use:   "pull REF...",
		Short: "Fetch an image, or refresh one whose tag has moved",
		Long:  "Fetch an image, or refresh one whose tag has moved. REF is a registry\nreference, oci:FOLDER or docker-archive:FILE.",
		Args:  someImages, RunE: run(pullImages),
	}, &cobra.Command{
		Use:   "remove REF|ID...",
		Short: "Forget an image, and free the layers that nothing else needs",
		Args:  someImages, RunE: run(removeImages),
	})
	return cmd
}

func someImages(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return hint.With(fmt.Errorf("%s needs an image", cmd.Name()), "write one as in %s debian:12", cmd.CommandPath())
	}
	for _, ref := range args {
		if err := grant.CheckImage(ref); err != nil {
			return err
		}
	}
	return nil
}

func pullImages(ctx context.Context, s image.Store, refs []string) error {
	ctx, stop := untilStopped(ctx)
	defer stop()
	for _, ref := range refs {
		base, err := s.Pull(ctx, grant.ImageFrom(".", ref), pullProgress())
		if err != nil {
			return err
		}
		fmt.Println("pulled", display.ForTerminal(base.Image, ""), base.ImageID)
	}
	return nil
}

// pullProgress shows a pull on stderr: a line for each layer, and on a terminal its bytes too.
func pullProgress() func(image.Progress) {
	var shown image.Progress
	return func(p image.Progress) {
		text := fmt.Sprintf("mitten: pulling layer %d of %d, at %s of %s", p.Layer, p.Layers, history.Size(p.Done), history.Size(p.Total))
		switch {
		case !isTerminal(os.Stderr) && p.Layer != shown.Layer:
			fmt.Fprintln(os.Stderr, text)
		case !isTerminal(os.Stderr):
		case p.Done >= p.Total:
			fmt.Fprint(os.Stderr, "\x1b[K")
		default: // the cursor goes back, for the next report or an error to replace this one
			fmt.Fprint(os.Stderr, "\x1b[K"+text+"\r")
		}
		shown = p
	}
}

func listImages(s image.Store, asJSON bool) error {
	type row struct {
		Image  string    `json:"image"`
		ID     string    `json:"id"`
		Layers int       `json:"layers"`
		Bytes  int64     `json:"bytes"`
		Pulled time.Time `json:"pulled"`
	}
	images, err := s.List()
	rows := []row{}
	for _, i := range images {
		rows = append(rows, row{i.Base.Image, i.Base.ImageID, len(i.Base.Layers), i.Bytes, i.Pulled})
	}
	if asJSON {
		return errors.Join(printJSON(rows), err)
	} else if len(rows) == 0 {
		if err == nil {
			report("there are no images", "fetch one with mitten image pull REF")
		}
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "IMAGE\tID\tSIZE\tPULLED")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%.*s\t%s\t%s\n", display.ForTerminal(r.Image, ""), image.ShortID, strings.TrimPrefix(r.ID, "sha256:"),
			history.Size(r.Bytes), r.Pulled.Local().Format(time.DateTime))
	}
	return errors.Join(table.Flush(), err)
}

func removeImages(_ context.Context, s image.Store, refs []string) error {
	for _, ref := range refs {
		if err := s.Remove(grant.ImageFrom(".", ref)); err != nil {
			return err
		}
		fmt.Println("removed", display.ForTerminal(ref, ""))
	}
	_, err := freeLayers(s.State, false)
	if errors.Is(err, layer.ErrBusy) {
		reportError(err)
		return nil
	}
	return err
}

// freeLayers collects the layers that nothing needs, and says how much that was.
func freeLayers(state string, dryRun bool) (found bool, err error) {
	if state == "" {
		return false, nil
	}
	freed, err := layer.Store{State: state}.Collect(dryRun)
	found = freed.Layers+freed.Drafts > 0
	if verb := map[bool]string{false: "freed", true: "would free"}[dryRun]; found {
		fmt.Printf("%s %s of layers: no image, checkpoint or session needs them\n", verb, history.Size(freed.Bytes))
	}
	return found, err
}
