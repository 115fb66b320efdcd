//! The rewrites for transformers, over random shapes and each way in which exporters spell them.

use proptest::array::{uniform2, uniform3, uniform4};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::net::{Net, Window, Wire, float, int, ints, text};
use super::{Engine, EngineOptions, Precision, cases, check, check_on};

fn has(kinds: &[String], kind: &str) -> bool {
    kinds.iter().any(|own| own == kind)
}

/// Checks a graph in int8 where this CPU has that, and gives the kinds of step.
fn check_bytes(net: &Net, tolerance: f32) -> Option<Vec<String>> {
    Precision::Int8
        .is_available()
        .then(|| check_on(net, Precision::Int8, &net.sample(0), tolerance))
}

impl Net {
    fn reshape(&mut self, x: &Wire, dims: &[usize]) -> Wire {
        let shape = self.integers(&Vec::from_iter(dims.iter().map(|&size| size as i64)));
        self.node("Reshape", &[x, &shape], [], dims.to_vec())
    }

    fn transpose(&mut self, x: &Wire, order: &[usize]) -> Wire {
        self.node(
            "Transpose",
            &[x],
            [ints("perm", order)],
            order.iter().map(|&axis| x.dims[axis]).collect(),
        )
    }

    fn slice(&mut self, x: &Wire, axis: usize, [start, end, step]: [usize; 3]) -> Wire {
        let mut dims = x.dims.clone();
        dims[axis] = (end - start).div_ceil(step);
        let [start, end, axis, step] =
            [start, end, axis, step].map(|value| self.integers(&[value as i64]));
        self.node("Slice", &[x, &start, &end, &axis, &step], [], dims)
    }

    fn pad(&mut self, x: &Wire, axis: usize, [before, after]: [usize; 2]) -> Wire {
        let (mut dims, mut pads) = (x.dims.clone(), vec![0; 2 * x.dims.len()]);
        dims[axis] += before + after;
        (pads[axis], pads[axis + x.dims.len()]) = (before as i64, after as i64);
        let pads = self.integers(&pads);
        self.node("Pad", &[x, &pads], [], dims)
    }

    fn with_number(&mut self, op: &str, x: &Wire, number: f32) -> Wire {
        let number = self.constant(&[], vec![number]);
        self.map(op, &[x, &number])
    }

    fn matmul(&mut self, a: &Wire, b: &Wire) -> Wire {
        let mut dims = a.dims.clone();
        dims.splice(dims.len() - 1.., b.dims.last().copied());
        dims[0] = if b.dims.len() > 2 { dims[0].max(b.dims[0]) } else { dims[0] };
        self.node("MatMul", &[a, b], [], dims)
    }

    fn linear(&mut self, x: &Wire, outputs: usize) -> Wire {
        let inputs = x.dims[x.dims.len() - 1];
        let limit = (3.0 / inputs as f32).sqrt();
        let (weights, bias) =
            (self.uniform(&[inputs, outputs], -limit, limit), self.uniform(&[outputs], -0.5, 0.5));
        let product = self.matmul(x, &weights);
        self.map("Add", &[&product, &bias])
    }

    fn layer_norm(&mut self, x: &Wire, axis: usize, is_spelt: bool) -> Wire {
        let shape = [&[x.dims[axis]], &vec![1; x.dims.len() - axis - 1][..]].concat();
        let (gains, shifts) = (self.uniform(&shape, 0.5, 1.5), self.uniform(&shape, -0.5, 0.5));
        if !is_spelt {
            return self.node(
                "LayerNormalization",
                &[x, &gains, &shifts],
                [float("epsilon", 1e-3)],
                x.dims.clone(),
            );
        }
        let mean = self.node("ReduceMean", &[x], [ints("axes", &[axis])], vec![]);
        let centred = self.map("Sub", &[x, &mean]);
        let squares = self.with_number("Pow", &centred, 2.0);
        let variance = self.node("ReduceMean", &[&squares], [ints("axes", &[axis])], vec![]);
        let variance = self.with_number("Add", &variance, 1e-3);
        let deviation = self.map("Sqrt", &[&variance]);
        let unit = self.map("Div", &[&centred, &deviation]);
        let scaled = self.map("Mul", &[&unit, &gains]);
        self.map("Add", &[&scaled, &shifts])
    }

    /// From tokens of batch, position and channel, to the same for the queries.
    fn attention(&mut self, tokens: [&Wire; 3], heads: usize, spelling: usize) -> Wire {
        let [mut q, mut k, v] = [0, 1, 2].map(|index| {
            let [batch, count, width] = tokens[index].dims[..] else { unreachable!() };
            let split = self.reshape(tokens[index], &[batch, count, heads, width / heads]);
            self.transpose(&split, if index == 1 { &[0, 2, 3, 1] } else { &[0, 2, 1, 3] })
        });
        let root = (q.dims[3] as f32).sqrt();
        if spelling >= 2 {
            [q, k] = [q, k].map(|side| self.with_number("Mul", &side, root.sqrt().recip()));
        }
        let scores = self.matmul(&q, &k);
        let scores = match spelling {
            0 => self.with_number("Div", &scores, root),
            1 => self.with_number("Mul", &scores, root.recip()),
            _ => scores,
        };
        let mut weights = self.map("Softmax", &[&scores]);
        if spelling == 3 {
            let (is_empty, zero) = (self.map("IsNaN", &[&weights]), self.constant(&[], vec![0.0]));
            weights = self.map("Where", &[&is_empty, &zero, &weights]);
        }
        let mixed = self.matmul(&weights, &v);
        let mixed = self.transpose(&mixed, &[0, 2, 1, 3]);
        self.reshape(&mixed, &[mixed.dims[0], mixed.dims[1], heads * mixed.dims[3]])
    }

    /// From rows, columns and channels to windows of tokens, which are padded to whole ones.
    fn windows(&mut self, x: &Wire, side: usize) -> Wire {
        let [down, across] = [1, 2].map(|axis| x.dims[axis].div_ceil(side));
        let padded = self.pad(x, 1, [0, down * side - x.dims[1]]);
        let padded = self.pad(&padded, 2, [0, across * side - x.dims[2]]);
        let split = self.reshape(&padded, &[down, side, across, side, x.dims[3]]);
        let split = self.transpose(&split, &[0, 2, 1, 3, 4]);
        self.reshape(&split, &[down * across, side * side, x.dims[3]])
    }

    fn gelu(&mut self, x: &Wire, spelling: usize) -> Wire {
        let curve = match spelling {
            0 => return self.activation(x, "Gelu"),
            1 => {
                let scaled = self.with_number("Mul", x, std::f32::consts::FRAC_1_SQRT_2);
                self.map("Erf", &[&scaled])
            }
            _ => {
                let square = self.map("Mul", &[x, x]);
                let cube = if spelling == 2 {
                    self.map("Mul", &[x, &square])
                } else {
                    self.with_number("Pow", x, 3.0)
                };
                let cubic = self.with_number("Mul", &cube, 0.044715);
                let cubic = self.map("Add", &[x, &cubic]);
                let cubic = self.with_number("Mul", &cubic, (2.0 / std::f32::consts::PI).sqrt());
                self.map("Tanh", &[&cubic])
            }
        };
        let (factor, half) =
            (self.with_number("Add", &curve, 1.0), self.with_number("Mul", x, 0.5));
        self.map("Mul", &[&half, &factor])
    }
}

#[test]
fn a_gate_may_lack_the_batch_axis() {
    let mut net = Net::new(0);
    let (x, gate) = (net.input("image", [8, 4, 4]), net.tensor("gate", &[8, 1, 1]));
    let gated = net.map("Mul", &[&x, &gate]);
    let y = net.conv(&gated, 5, 1, &Window::square(1, 1));
    net.outputs(&[&y]);
    check(&net);
}

#[test]
fn a_row_that_is_all_masked_has_no_softmax_for_the_guard_to_keep() {
    let mut net = Net::new(0);
    let (x, off) = (net.tensor("scores", &[2, 3]), f32::NEG_INFINITY);
    let mask = net.constant(&[2, 3], vec![0.0, off, 0.0, off, off, off]);
    let masked = net.map("Add", &[&x, &mask]);
    let weights = net.map("Softmax", &[&masked]);
    let (is_empty, zero) = (net.map("IsNaN", &[&weights]), net.constant(&[], vec![0.0]));
    let guarded = net.map("Where", &[&is_empty, &zero, &weights]);
    net.outputs(&[&guarded]);
    assert!(has(&check_on(&net, Precision::F32, &net.sample(0), 1e-5), "softmax"));
}

#[test]
fn what_a_slice_leaves_out_is_never_read() {
    let mut net = Net::new(0);
    let x = net.tensor("x", &[1, 16]);
    let kept = net.slice(&x, 1, [0, 15, 1]);
    let (product, normed) = (net.linear(&kept, 4), net.layer_norm(&kept, 1, false));
    net.outputs(&[&product, &normed]);
    let mut inputs = net.sample(0);
    inputs[0][15] = f32::NAN;
    check_on(&net, Precision::F32, &inputs, 1e-4);
}

/// PyTorch pads to whole windows by `-side % window`.
#[test]
fn a_remainder_has_the_sign_of_its_divisor() {
    let mut net = Net::new(0);
    let x = net.tensor("x", &[32]);
    let (sides, window) = (net.integers(&[0, -32]), net.integers(&[14]));
    let pads = net.map("Mod", &[&sides, &window]);
    let padded = net.map("Pad", &[&x, &pads]);
    net.outputs(&[&padded]);
    assert_eq!(
        Engine::compile(&net.model(), &EngineOptions::default()).unwrap().output_shapes(),
        [[42]]
    );
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn attention_of_any_size(
        seed: u64, batches in uniform2(1..3usize), heads in 1..4usize, counts in uniform2(1..110usize),
        widths in uniform2(prop_oneof![1..40usize, Just(64)]), spelling in 0..4usize,
    ) {
        let mut net = Net::new(seed);
        let q = net.tensor("q", &[batches[0], counts[0], heads * widths[0]]);
        let [k, v] = [0, 1].map(|i| net.tensor(&format!("kv{i}"), &[batches[1], counts[1], heads * widths[i]]));
        let mixed = net.attention([&q, &k, &v], heads, spelling);
        net.outputs(&[&mixed]);
        let kinds = check(&net);
        prop_assert!(has(&kinds, "attention") && !has(&kinds, "softmax"), "{kinds:?}");
        let is_large = counts[0].min(counts[1]) >= 48;
        prop_assert!(check_bytes(&net, 0.08).is_none_or(|kinds| has(&kinds, "attention int8") == is_large));
    }

    /// As in SAM's encoder. Padding counts as keys, and none of it is ever copied.
    #[test]
    fn windows_with_padding_and_pooled_queries(
        seed: u64, halves in uniform2(2..10usize), half_side in 1..8usize, heads in 1..3usize, is_pooled: bool,
    ) {
        let (mut net, width, stride) = (Net::new(seed), 16 * heads, 1 + usize::from(is_pooled));
        let x = net.tensor("tokens", &[1, 2 * halves[0], 2 * halves[1], width]);
        let [mut q, k, v] = [(); 3].map(|()| net.linear(&x, width));
        if is_pooled {
            let (planes, dims) = (net.transpose(&q, &[0, 3, 1, 2]), vec![1, width, halves[0], halves[1]]);
            let pooled = net.node("MaxPool", &[&planes], [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2])], dims);
            q = net.transpose(&pooled, &[0, 2, 3, 1]);
        }
        let (size, side) = ([q.dims[1], q.dims[2]], 2 * half_side / stride);
        let tokens = [net.windows(&q, side), net.windows(&k, 2 * half_side), net.windows(&v, 2 * half_side)];
        let mixed = net.attention(tokens.each_ref(), heads, 1);
        let [down, across] = size.map(|length| length.div_ceil(side));
        let mixed = net.reshape(&mixed, &[down, across, side, side, width]);
        let mixed = net.transpose(&mixed, &[0, 2, 1, 3, 4]);
        let mixed = net.reshape(&mixed, &[1, down * side, across * side, width]);
        let mixed = net.slice(&mixed, 1, [0, size[0], 1]);
        let mixed = net.slice(&mixed, 2, [0, size[1], 1]);
        let y = net.linear(&mixed, 5);
        net.outputs(&[&y]);
        check(&net);
        check_bytes(&net, 0.08);
        prop_assert_eq!(super::count_steps(&net, "layout"), 1, "only the output is copied");
    }

    /// As PyTorch writes it: the padding goes through the product, and so is its bias.
    #[test]
    fn windows_that_are_padded_before_their_product(seed: u64, size in uniform2(2..16usize), side in 2..10usize) {
        let mut net = Net::new(seed);
        let x = net.tensor("tokens", &[1, size[0], size[1], 20]);
        let windows = net.windows(&x, side);
        let joined = net.linear(&windows, 3 * 48);
        let tokens = [0, 1, 2].map(|part| net.slice(&joined, 2, [48 * part, 48 * (part + 1), 1]));
        let mixed = net.attention(tokens.each_ref(), 2, 2);
        let y = net.linear(&mixed, 20);
        net.outputs(&[&y]);
        check(&net);
        check_bytes(&net, 0.08);
    }

    #[test]
    fn an_encoder_block_is_five_steps(
        seed: u64, batch in 1..3usize, count in 9..70usize, heads in 9..11usize, is_spelt: bool, spelling in 0..4usize,
    ) {
        let (mut net, width) = (Net::new(seed), 16 * heads);
        let x = net.tensor("tokens", &[batch, count, width]);
        let normed = net.layer_norm(&x, 2, is_spelt);
        let tokens = [(); 3].map(|()| net.linear(&normed, width));
        let mixed = net.attention(tokens.each_ref(), heads, spelling);
        let (change, gains) = (net.linear(&mixed, width), net.uniform(&[width], 0.1, 1.0));
        let change = net.map("Mul", &[&change, &gains]);
        let x = net.map("Add", &[&x, &change]);
        let normed = net.layer_norm(&x, 2, is_spelt);
        let wide = net.linear(&normed, 200);
        let wide = net.gelu(&wide, spelling);
        let change = net.linear(&wide, width);
        let x = net.map("Add", &[&change, &x]);
        net.outputs(&[&x]);
        check(&net);
        prop_assert_eq!(["pointwise", "attention", "layout", ""].map(|kind| super::count_steps(&net, kind)), [4, 1, 1, 6]);
        prop_assert!(check_bytes(&net, 0.05).is_none_or(|kinds| has(&kinds, "pointwise int8")));
    }

    #[test]
    fn norm_and_softmax_along_any_axis(seed: u64, dims in uniform4(1..20usize), axis in 0..4usize, is_spelt: bool) {
        let mut net = Net::new(seed);
        let x = net.tensor("x", &dims);
        let normed = net.layer_norm(&x, axis, is_spelt || axis < 3);
        let active = net.gelu(&normed, 1);
        let shares = net.node("Softmax", &[&active], [int("axis", (axis + 1) % 4)], vec![]);
        net.outputs(&[&shares, &active]);
        let kinds = check(&net);
        prop_assert!(has(&kinds, "layer norm") && has(&kinds, "softmax"));
    }

    #[test]
    fn products_of_two_tensors(seed: u64, batches in uniform2(1..4usize), size in uniform3(1..70usize), is_turned: bool) {
        let mut net = Net::new(seed);
        let batches = if batches[0].min(batches[1]) > 1 { [batches[0]; 2] } else { batches };
        let a = net.tensor("a", &[batches[0], size[0], size[1]]);
        let mut b = net.tensor("b", &[batches[1], size[1 + usize::from(is_turned)], size[2 - usize::from(is_turned)]]);
        if is_turned {
            b = net.transpose(&b, &[0, 2, 1]);
        }
        let product = net.matmul(&a, &b);
        net.outputs(&[&product]);
        prop_assert!(has(&check(&net), "matrix product"));
    }

    #[test]
    fn transposed_convolution(seed: u64, dims in (1..3usize, 1..40usize, 1..9usize, 1..9usize), outputs in 1..40usize, kernel in uniform2(1..4usize)) {
        let mut net = Net::new(seed);
        let x = net.tensor("image", &[dims.0, dims.1, dims.2, dims.3]);
        let (weights, bias) = (net.uniform(&[dims.1, outputs, kernel[0], kernel[1]], -0.3, 0.3), net.uniform(&[outputs], -1.0, 1.0));
        let larger = vec![dims.0, outputs, dims.2 * kernel[0], dims.3 * kernel[1]];
        let y = net.node("ConvTranspose", &[&x, &weights, &bias], [ints("kernel_shape", &kernel), ints("strides", &kernel)], larger);
        let skip = net.tensor("skip", &[&[1], &y.dims[1..]].concat());
        let y = net.map("Add", &[&y, &skip]);
        let y = net.gelu(&y, 0);
        net.outputs(&[&y]);
        check(&net);
    }

    #[test]
    fn a_batch_of_crops(seed: u64, batch in 2..6usize, size in uniform2(9..24usize), channels in 2..40usize) {
        let mut net = Net::new(seed);
        let x = net.tensor("crops", &[batch, 3, size[0], size[1]]);
        let x = net.conv(&x, channels, 1, &Window::square(3, 1));
        let x = net.conv(&x, channels, 1, &Window::square(3, 1));
        let x = net.inverted_residual(&x, [48, channels], &Window::square(3, 1), "Silu", true);
        let x = net.node("MaxPool", &[&x], Window::square(3, 2).attributes(), vec![]);
        net.outputs(&[&x]);
        check(&net);
        check_bytes(&net, 0.1);
    }

    #[test]
    fn weights_in_half_precision(seed: u64, size in uniform3(1..40usize)) {
        let mut net = Net::new(seed);
        let x = net.tensor("tokens", &[size[0], size[1]]);
        let halves = net.halves(&[size[2], size[1]]);
        let weights = net.node("Cast", &[&halves], [int("to", 1)], halves.dims.clone());
        let weights = net.transpose(&weights, &[1, 0]);
        let y = net.matmul(&x, &weights);
        net.outputs(&[&y]);
        check(&net);
    }
}

proptest! {
    #![proptest_config(cases(300))]

    /// Any chain of moves, between steps that each want their own layout.
    #[test]
    fn any_chain_of_moves(
        seed: u64, dims in (1..3usize, select(&[1, 3, 16, 20, 32][..]), 1..7usize, 1..7usize),
        moves in vec((0..10usize, uniform4(0..1000usize)), 1..6),
    ) {
        let mut net = Net::new(seed);
        let mut x = net.tensor("x", &[dims.0, dims.1, dims.2, dims.3]);
        if seed.is_multiple_of(2) {
            x = net.conv(&x, dims.1, 1, &Window::square(1, 1));
        }
        for (kind, [a, b, c, d]) in moves {
            let (axis, mut dims) = (a % 4, x.dims.clone());
            x = match kind {
                0 | 1 => {
                    let mut order = vec![0, 1, 2, 3];
                    [b, c, d].into_iter().enumerate().for_each(|(index, other)| order.swap(index, other % 4));
                    net.transpose(&x, &order)
                }
                2 => {
                    let factor = (1..=dims[axis]).filter(|n| dims[axis] % n == 0).cycle().nth(b % 4).unwrap();
                    dims[axis] /= factor;
                    dims[c % 4] *= factor;
                    net.reshape(&x, &dims)
                }
                3 => net.slice(&x, axis, [b % dims[axis], dims[axis] - c % (dims[axis] - b % dims[axis]), 1 + d % 2]),
                4 => net.pad(&x, axis, [b % 3, c % 3]),
                5 => {
                    let constant = net.uniform(&dims, -1.0, 1.0);
                    dims[axis] *= 3;
                    net.node("Concat", &[&constant, &x, &x], [int("axis", axis)], dims)
                }
                6 => {
                    let constant = net.uniform(&[0, 1, 2, 3].map(|own| if b >> own & 1 == 0 { dims[own] } else { 1 }), -1.0, 1.0);
                    net.map(["Add", "Mul"][c % 2], &[&x, &constant])
                }
                7 => {
                    let (none, factors) = (Wire { name: String::new(), dims: vec![] }, net.constant(&[4], vec![1.0, 1.0, 2.0, 2.0]));
                    let manner = [text("coordinate_transformation_mode", "asymmetric"), text("nearest_mode", "floor")];
                    net.node("Resize", &[&x, &none, &factors], manner, vec![dims[0], dims[1], 2 * dims[2], 2 * dims[3]])
                }
                8 => {
                    let counts = net.integers(&[0, 1, 2, 3].map(|own| 1 + i64::from(own == axis)));
                    dims[axis] *= 2;
                    net.node("Tile", &[&x, &counts], [], dims)
                }
                _ => {
                    let places = net.integers(&[b, c, d].map(|place| (place % dims[axis]) as i64));
                    dims[axis] = 3;
                    net.node("Gather", &[&x, &places], [int("axis", axis)], dims)
                }
            };
        }
        let (rows, image) = (net.linear(&x, 3), net.conv(&x, 3, 1, &Window::square(1, 1)));
        net.outputs(&[&x, &rows, &image]);
        // tract's optimiser fails on a few chains.
        prop_assume!(Engine::compile(&net.model(), &EngineOptions { plain: true, ..Default::default() }).is_ok());
        check(&net);
    }
}
