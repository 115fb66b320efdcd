//! Each rewrite over random shapes, strides, paddings and channel counts.

use proptest::array::{uniform2, uniform4};
use proptest::prelude::*;
use proptest::sample::select;

use super::net::{Net, Window, Wire, float, int, ints};
use super::{Precision, cases, check, check_narrow, check_on};

fn activations() -> impl Strategy<Value = &'static str> {
    select(
        &[
            "None",
            "Relu",
            "Relu6",
            "Silu",
            "Gelu",
            "Sigmoid",
            "HardSwish",
            "SpeltHardSwish",
            "HardSigmoid",
        ][..],
    )
}

/// Half are the windows that networks use, and half are anything.
fn windows() -> impl Strategy<Value = Window> {
    let same = select(&[None, None, None, Some("SAME_UPPER"), Some("SAME_LOWER")][..]);
    let usual = (select(&[1, 3, 5, 7][..]), 1..3usize, same)
        .prop_map(|(kernel, stride, same)| Window { same, ..Window::square(kernel, stride) });
    let sizes =
        (uniform2(1..6usize), uniform2(1..4usize), uniform2(1..3usize), uniform4(0..4usize));
    let any = sizes.prop_map(|(kernel, stride, dilation, pads)| Window {
        kernel,
        stride,
        dilation,
        pads,
        same: None,
    });
    prop_oneof![usual, any]
}

/// An input that is `extra` larger than the least that the window fits on.
fn image(net: &mut Net, channels: usize, window: &Window, extra: [usize; 2]) -> Wire {
    let least = |axis| window.field(axis).saturating_sub(window.pads[axis] + window.pads[axis + 2]);
    net.input("image", [channels, least(0).max(1) + extra[0], least(1).max(1) + extra[1]])
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn dense_convolution(
        seed: u64, window in windows(), extra in uniform2(0..24usize), activation in activations(),
        inputs in prop_oneof![1..5usize, 1..40usize], outputs in 1..70usize,
    ) {
        let mut net = Net::new(seed);
        let x = image(&mut net, inputs, &window, extra);
        let x = net.conv(&x, outputs, 1, &window);
        let x = net.activation(&x, activation);
        net.outputs(&[&x]);
        check(&net);
    }

    #[test]
    fn winograd_with_a_residual(
        seed: u64, size in uniform2(9..30usize), pads in uniform4(0..3usize),
        channels in uniform2(16..56usize), activation in activations(), has_residual: bool,
        stride in 1..3usize,
    ) {
        let mut net = Net::new(seed);
        let x = net.input("image", [channels[0], size[0] + 9 * (stride - 1), size[1] + 9 * (stride - 1)]);
        let window = Window { pads, ..Window::square(2 * stride + 1, stride) };
        let mut x = net.conv(&x, channels[1], 1, &window);
        if has_residual {
            let residual = net.input("residual", [x.dims[1], x.dims[2], x.dims[3]]);
            x = net.map("Add", &[&x, &residual]);
        }
        let x = net.activation(&x, activation);
        net.outputs(&[&x]);
        let kinds = check(&net);
        prop_assert!(kinds.contains(&"winograd".into()) && !kinds.contains(&"element-wise".into()));
    }

    #[test]
    fn depthwise_alone_or_after_any_convolution(
        seed: u64, window in windows(), extra in (0..70usize, 0..50usize), channels in 2..60usize,
        stem in proptest::option::of((1..8usize, 1..3usize)), activation in activations(),
    ) {
        let mut net = Net::new(seed);
        let mut x = image(&mut net, stem.map_or(channels, |stem| stem.0), &window, extra.into());
        if let Some((_, stride)) = stem {
            let pads = [1, 1, x.dims[2] * (stride - 1) + 1, x.dims[3] * (stride - 1) + 1].map(|pad| pad.min(16));
            x = net.conv(&x, channels, 1, &Window { pads, ..Window::square(3, stride) });
            x = net.activation(&x, activation);
        }
        let x = net.conv(&x, channels, channels, &window);
        let x = net.activation(&x, activation);
        net.outputs(&[&x]);
        let kind = if stem.is_some() { "expand and depthwise" } else { "depthwise" };
        prop_assert!(check(&net).contains(&kind.into()));
    }

    #[test]
    fn inverted_residual_in_each_precision(
        seed: u64, window in windows(), extra in uniform2(0..20usize), activation in activations(),
        channels in (1..50usize, 2..130usize, proptest::option::of(1..70usize)), is_excited: bool,
    ) {
        let mut net = Net::new(seed);
        let x = image(&mut net, channels.0, &window, extra);
        let widths = [channels.1, channels.2.unwrap_or(channels.0)];
        let x = net.inverted_residual(&x, widths, &window, activation, is_excited);
        net.outputs(&[&x]);
        check(&net);
        if x.dims.iter().product::<usize>() >= 64 {
            check_narrow(&net, &net.sample(0), 0.1);
        }
    }

    #[test]
    fn narrow_pointwise(seed: u64, size in uniform2(4..14usize), inputs in 2..200usize, outputs in 17..100usize) {
        let mut net = Net::new(seed);
        let x = net.input("image", [inputs, size[0], size[1]]);
        // This gives each channel a mean and a spread of its own.
        let x = net.conv(&x, inputs, inputs, &Window::square(1, 1));
        let x = net.conv(&x, outputs, 1, &Window::square(1, 1));
        net.outputs(&[&x]);
        let is_narrow = check_narrow(&net, &net.sample(0), 0.03);
        prop_assert!(is_narrow || outputs.div_ceil(4) % 2 == 1, "only f16 may pass over a layer");
    }

    #[test]
    fn narrow_windows(
        seed: u64, window in windows(), extra in uniform2(5..24usize), inputs in 32..70usize, outputs in 17..70usize,
        activation in select(&["None", "Relu", "Silu", "Gelu"][..]),
    ) {
        let mut net = Net::new(seed);
        let x = image(&mut net, inputs, &window, extra);
        // This gives each channel a mean of its own, which the padding does not have.
        let x = net.conv(&x, inputs, inputs, &Window::square(1, 1));
        let x = net.conv(&x, outputs, 1, &window);
        let x = net.activation(&x, activation);
        net.outputs(&[&x]);
        if Precision::Int8.is_available() {
            let kinds = check_on(&net, Precision::Int8, &net.sample(0), 0.05);
            prop_assert!(kinds.iter().any(|kind| kind.ends_with("int8")), "{kinds:?}");
        }
    }

    #[test]
    fn matrices_of_a_transformer(
        seed: u64, rows in 1..40usize, widths in (1..70usize, 1..200usize), activation in activations(),
    ) {
        let mut net = Net::new(seed);
        let image = net.input("image", [1, rows, widths.0]);
        let shape = net.integers(&[1, -1, widths.0 as i64]);
        let tokens = net.node("Reshape", &[&image, &shape], [], vec![1, rows, widths.0]);
        let up = net.uniform(&[widths.0, widths.1], -0.3, 0.3);
        let (bias, down) = (net.uniform(&[widths.1], -1.0, 1.0), net.uniform(&[widths.1, widths.0], -0.2, 0.2));
        let x = net.map("MatMul", &[&tokens, &up]);
        let x = net.map("Add", &[&bias, &x]);
        let x = net.activation(&x, activation);
        let x = net.map("MatMul", &[&x, &down]);
        let x = net.map("Add", &[&x, &tokens]);
        net.outputs(&[&x]);
        check(&net);
        if rows >= 8 {
            check_narrow(&net, &net.sample(0), 0.03);
        }
    }

    #[test]
    fn pooling(
        seed: u64, channels in 1..40usize, extra in uniform2(0..16usize), kernel in uniform2(1..5usize),
        stride in uniform2(1..4usize), pads in uniform4(0..3usize), kind in 0..5usize,
    ) {
        let pads = [0, 1, 2, 3].map(|side| pads[side] % kernel[side % 2]);
        let window = Window { kernel, stride, pads, ..Window::square(1, 1) };
        let mut net = Net::new(seed);
        let x = image(&mut net, channels, &window, extra);
        let x = net.conv(&x, channels, 1, &Window::square(1, 1));
        let (op, option) = [
            ("MaxPool", int("ceil_mode", 0)),
            ("MaxPool", int("ceil_mode", 1)),
            ("AveragePool", int("ceil_mode", 0)),
            ("AveragePool", int("ceil_mode", 1)),
            ("AveragePool", int("count_include_pad", 1)),
        ][kind].clone();
        let x = net.node(op, &[&x], window.attributes().into_iter().chain([option]), vec![]);
        net.outputs(&[&x]);
        check(&net);
    }

    #[test]
    fn local_response_normalisation(channels in 1..70usize, size in uniform2(1..9usize), span in 1..8usize, bias in 0.5..3.0f32) {
        let mut net = Net::new(0);
        let x = net.input("image", [channels, size[0], size[1]]);
        let x = net.node("LRN", &[&x], [int("size", span), float("alpha", 0.7), float("bias", bias)], vec![]);
        net.outputs(&[&x]);
        check(&net);
    }

    #[test]
    fn bilinear_branch_and_head(seed: u64, channels in uniform2(1..70usize), size in uniform2(1..9usize), classes in 1..40usize) {
        let mut net = Net::new(seed);
        let [color, depth] = [0, 1].map(|i| net.input(&format!("tap{i}"), [channels[i], size[0], size[1]]));
        let branch = net.bilinear(&color, &depth);
        let logits = net.dense(&branch, classes);
        net.outputs(&[&logits, &branch]);
        // The root magnifies rounding where a product is near zero.
        let kinds = check_on(&net, Precision::F32, &net.sample(0), 1e-3);
        prop_assert!(kinds.contains(&"bilinear".into()) && !kinds.iter().any(|kind| kind.starts_with("tract")));
    }

    /// Values that are read twice cannot be fused away, and must outlive their first reader.
    #[test]
    fn branching_graph(seed: u64, channels in uniform2(1..40usize), size in uniform2(1..12usize), activation in activations()) {
        let mut net = Net::new(seed);
        let x = net.input("image", [channels[0], size[0], size[1]]);
        let a = net.conv(&x, channels[1], 1, &Window::square(3, 1));
        let b = net.activation(&a, activation);
        let sum = net.map("Add", &[&a, &b]);
        let sum = net.activation(&sum, activation);
        let gated = net.squeeze_excite(&sum, activation);
        let dims = vec![1, channels[0] + 2 * channels[1], size[0], size[1]];
        let joined = net.node("Concat", &[&gated, &x, &a], [int("axis", 1)], dims);
        let [scale, offset, mean, variance] = [(); 4].map(|()| net.uniform(&joined.dims[1..2], 0.5, 2.0));
        let normal = net.map("BatchNormalization", &[&joined, &scale, &offset, &mean, &variance]);
        let means = net.node("ReduceMean", &[&normal], [ints("axes", &[2, 3]), int("keepdims", 0)], vec![]);
        let logits = net.dense(&normal, 23);
        let logits = net.activation(&logits, activation);
        net.outputs(&[&logits, &means, &sum]);
        check(&net);
    }

    /// Operators without kernels split the graph into regions, whose shapes tract works out.
    #[test]
    fn regions_between_other_operators(seed: u64, groups in 2..5usize, size in uniform2(3..12usize), pads in uniform4(0..3i64)) {
        let mut net = Net::new(seed);
        let image = net.input("image", [3, size[0], size[1]]);
        let x = net.map("Tanh", &[&image]);
        let skip = net.conv(&x, 3 * groups, 1, &Window::square(3, 1));
        let x = net.conv(&skip, 3 * groups, groups, &Window::square(3, 1));
        let x = net.map("Add", &[&x, &skip]);
        let pads = net.integers(&[0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]]);
        let x = net.map("Pad", &[&x, &pads]);
        let x = net.conv(&x, 7, 1, &Window::square(3, 2));
        let x = net.map("Tanh", &[&x]);
        net.outputs(&[&x]);
        let kinds = check_on(&net, Precision::F32, &net.sample(0), 1e-4);
        prop_assert!(kinds.contains(&"convolution".into()) && kinds.contains(&"tract Tanh".into()));
    }
}
