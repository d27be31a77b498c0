package sandbox

// WithMaxABI has the Landlock kind work as on an older kernel.
func WithMaxABI(abi int) Option {
	return func(o *options) { o.MaxABI = abi }
}
