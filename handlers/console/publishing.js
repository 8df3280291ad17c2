// The publishing view.
