// The kernels that a compiled update is made of. Every size and stride is a template argument, so
// the compiler unrolls and vectorises each for its own case. No header is needed.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#define KERNEL static __attribute__((noinline)) void
#define ANY_ORDER _Pragma("clang fp reassociate(on)")
#define REPEAT(i, n) for (Index i = 0; i < (n); i++)

typedef long long Index;

// A tile of a matrix product is ROWS by COLUMNS vectors of LANES floats, and fills the registers.
#if defined(__AVX512F__)
constexpr Index LANES = 16, ROWS = 6, COLUMNS = 4;
#elif defined(__AVX2__)
constexpr Index LANES = 8, ROWS = 6, COLUMNS = 2;
#elif defined(__aarch64__)
constexpr Index LANES = 4, ROWS = 6, COLUMNS = 4;
#else
constexpr Index LANES = 4, ROWS = 6, COLUMNS = 2;
#endif
constexpr Index WIDTH = LANES * COLUMNS, DEPTH = 256, BITS = 64;
typedef float Vector __attribute__((ext_vector_type(LANES), aligned(4)));

// As in PyTorch, these pass a NaN on.
template <class T> INLINE T least(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T most(T a, T b) { return a > b || a != a ? a : b; }

// Series in doubles, so that a result is right to a float's last bit or so, and loops vectorise.
constexpr double LN2 = 0.6931471805599453, INFINITE = __builtin_inf();

// e^x = 2^n * e^r, with n whole and |r| <= LN2 / 2.
INLINE double exponential(double x) {
    x = least(most(x, -700.), 700.);
    double n = x * (1 / LN2) + 0x1.8p52;  // which rounds, and leaves n in the lowest bits
    double r = x - (n - 0x1.8p52) * LN2, sum = 1;
    UNROLL for (int k = 10; k > 0; k--) sum = 1 + sum * (r * (1. / k));
    return sum * __builtin_bit_cast(double, (__builtin_bit_cast(Index, n) + 1023) << 52);
}

// log(2^n * m) = n * LN2 + 2 * atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
INLINE double logarithm(double x) {
    Index bits = __builtin_bit_cast(Index, x), n = (bits - 0x3fe6a09e667f3bcd) >> 52;
    double m = __builtin_bit_cast(double, bits - (n << 52)), s = (m - 1) / (m + 1), sum = 0;
    UNROLL for (int k = 13; k > 0; k -= 2) sum = 1. / k + sum * (s * s);
    double special = x == 0 ? -INFINITE : x < 0 ? __builtin_nan("") : x;
    return x > 0 && x < INFINITE ? int(n) * LN2 + 2 * s * sum : special;
}

INLINE double log_1_plus(double x) { return x * x < 1e-16 ? x : logarithm(1 + x); }
INLINE double logistic(double x) { return 1 / (1 + exponential(-x)); }
INLINE double tanh_of(double x) { return x * x < 1e-8 ? x : 2 * logistic(2 * x) - 1; }

// GELU's tanh approximation is x * gelu_gate(x), and its derivative is gelu_slope(x).
constexpr double GELU_1 = 1.5957691216057308, GELU_3 = GELU_1 * 0.044715;
INLINE double gelu_gate(double x) { return logistic(x * (GELU_1 + GELU_3 * x * x)); }
INLINE double gelu_slope(double x) {
    double gate = gelu_gate(x);
    return gate * (1 + x * (1 - gate) * (GELU_1 + 3 * GELU_3 * x * x));
}

// Within its scope, floats under 1e-38 count as 0. Adam's moments decay to them, and they are slow.
// Only Adam may use it: in a loss, the logarithm of such a float would become infinite.
struct FlushDenormals {
#if defined(__x86_64__)
    unsigned before = __builtin_ia32_stmxcsr();
    FlushDenormals() { __builtin_ia32_ldmxcsr(before | 0x8040); }
    ~FlushDenormals() { __builtin_ia32_ldmxcsr(before); }
#endif
};

// GOMP_parallel and omp_get_max_threads of PyTorch's OpenMP, so that its threads are ours too.
extern "C" {
void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
int (*threads)();
}

// Calls job(0), ..., job(count - 1). Each is done whole by one thread, so the number of threads
// changes no result.
template <class Job> INLINE void share(bool worthwhile, Index count, Job job) {
    Index next = 0;
    auto work = [&] {
        for (Index i; (i = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < count;) job(i);
    };
    void (*call)(void *) = [](void *f) { (*(decltype(work) *)f)(); };
    Index size = worthwhile && parallel ? threads() : 1;
    size > 1 ? parallel(call, &work, size, 0) : call(&work);
}

// The first `count` floats at `p`, and then zeros.
template <Index count> INLINE Vector load(const float *p) {
    if (count >= LANES) return *(const Vector *)p;
    Vector v = 0;
    UNROLL REPEAT(i, count) v[i] = p[i];
    return v;
}

template <Index count> INLINE void store(float *p, Vector v) {
    if (count >= LANES) *(Vector *)p = v;
    else UNROLL REPEAT(i, count) p[i] = v[i];
}

// The sum of a vector's entries.
template <class V> INLINE float total(V v) {
    if constexpr (sizeof(V) == sizeof(float[2])) return v[0] + v[1];
    else return total(v.lo + v.hi);
}

// a0 b0 a1 b1 ..., from the halves of `a` and `b` that begin at `first`.
template <int first, int... i> INLINE Vector interleave(Vector a, Vector b) {
    constexpr int n = sizeof...(i);
    if constexpr (n == LANES) return __builtin_shufflevector(a, b, i...);
    else return interleave<first, i..., first + n / 2 + n % 2 * LANES>(a, b);
}

// Transposes a square of LANES rows in registers.
INLINE void transpose(const float *from, Index from_row, float *to, Index to_row) {
    Vector v[LANES], w[LANES];
    UNROLL REPEAT(i, LANES) v[i] = load<LANES>(from + i * from_row);
    UNROLL for (Index round = 1; round < LANES; round *= 2) {
        UNROLL REPEAT(i, LANES / 2) {
            w[2 * i] = interleave<0>(v[i], v[i + LANES / 2]);
            w[2 * i + 1] = interleave<LANES / 2>(v[i], v[i + LANES / 2]);
        }
        UNROLL REPEAT(i, LANES) v[i] = w[i];
    }
    UNROLL REPEAT(i, LANES) store<LANES>(to + i * to_row, v[i]);
}

constexpr Index padded(Index n) { return (n + LANES - 1) / LANES * LANES; }

// Copies (depth, n) entries of `b` to dense rows of whole vectors.
template <Index n, Index row, Index column> KERNEL pack(const float *b, Index depth, float *to) {
    constexpr Index squares = row == 1 && column != 1 ? n / LANES : 0, width = padded(n);
    Index k = 0;
    if (squares && n == width && depth >= LANES)
        for (; k < depth; k += LANES) {
            Index at = least(k, depth - LANES);  // the last square overlaps the one before
            REPEAT(j, squares)
                transpose(b + at + j * LANES * column, column, to + at * width + j * LANES, width);
        }
    for (; k < depth; k++) {
        if (n < width) store<LANES>(to + (k + 1) * width - LANES, 0);
        REPEAT(j, n) to[k * width + j] = b[k * row + j * column];
    }
}

// What becomes of a product as it is stored: add a bias, apply ReLU, zero it where gate <= 0.
struct Finish {
    const float *bias, *gate;
    bool relu;
    Finish from(Index entry) const { return {bias, gate ? gate + entry : nullptr, relu}; }
};

// A bit for each of `count` floats, which is set unless the float is 0.
template <Index count = BITS> INLINE unsigned long long nonzero(const float *p) {
    typedef bool Flags __attribute__((ext_vector_type(LANES)));
    unsigned long long bits = 0;
    UNROLL for (Index i = 0; i < count; i += LANES) {
        Flags flags = __builtin_convertvector(load<LANES>(p + i) != 0, Flags);
        bits |= (unsigned long long)__builtin_bit_cast(unsigned _BitInt(LANES), flags) << i;
    }
    return bits;
}

// (m, n) entries of a product, summed in registers. `more` adds them to what `c` holds.
// With `skip`, `a` is one row, and `depth` has a bit set for each of its entries that counts.
template <Index m, Index n, Index a_row, Index a_column, Index c_row, bool skip = false>
INLINE void tile(const float *a, const float *b, float *c, Index depth, bool more, Finish finish) {
    constexpr Index vectors = padded(n) / LANES, last = n - (vectors - 1) * LANES;
    auto get = [&](const float *p, Index j) {
        return j + 1 < vectors ? load<LANES>(p + j * LANES) : load<last>(p + j * LANES);
    };
#define EACH UNROLL REPEAT(i, m) UNROLL REPEAT(j, vectors)
    Vector sum[m][vectors];
    EACH sum[i][j] = 0;
#define ADD(k) \
    EACH sum[i][j] += a[i * a_row + k * a_column] * load<LANES>(b + (k * vectors + j) * LANES)
    if constexpr (skip)
        for (Index bits = depth; bits; bits &= bits - 1) ADD(Index(__builtin_ctzll(bits)));
    else ROLLED REPEAT(k, depth) ADD(k);
    if (more) EACH sum[i][j] += get(c + i * c_row, j);
    if (finish.bias) EACH sum[i][j] += get(finish.bias, j);
    if (finish.relu) EACH sum[i][j] = sum[i][j] < 0 ? 0 : sum[i][j];
    if (finish.gate) EACH sum[i][j] = get(finish.gate + i * c_row, j) <= 0 ? 0 : sum[i][j];
    EACH {
        float *to = c + i * c_row + j * LANES;
        j + 1 < vectors ? store<LANES>(to, sum[i][j]) : store<last>(to, sum[i][j]);
    }
}

// All rows of n columns of a product, from packed rows of `b`.
template <Index M, Index n, Index a_row, Index a_column, Index c_row>
KERNEL strip(const float *a, const float *b, float *c, Index depth, bool more, Finish finish) {
    constexpr Index m = padded(n) * 2 <= WIDTH ? 8 : ROWS;
    auto from = [&](Index i) { return finish.from(i * c_row); };
    Index i = 0;
    ROLLED for (; i + m <= M; i += m)
        tile<m, n, a_row, a_column, c_row>(a + i * a_row, b, c + i * c_row, depth, more, from(i));
    if constexpr (M % m)
        tile<M % m, n, a_row, a_column, c_row>(a + i * a_row, b, c + i * c_row, depth, more, from(i));
}

// The same row by row, for BITS columns of an `a` with many zeros.
template <Index M, Index n, Index a_row, Index a_column, Index c_row>
KERNEL sparse_strip(const float *a, const float *b, float *c, bool more, Finish finish) {
    constexpr Index GROUP = 32, row = a_column == 1 ? a_row : BITS;
    alignas(64) float turned[GROUP * BITS];
    Index bits[GROUP];  // found ahead, so that no tile waits for its own
    ROLLED for (Index first = 0; first < M; first += GROUP) {
        Index count = least(GROUP, M - first);
        const float *rows = a_column == 1 ? a + first * a_row : turned;
        if (a_column != 1) pack<BITS, a_row, a_column>(a + first * a_row, count, turned);
        ROLLED REPEAT(i, count) bits[i] = nonzero(rows + i * row);
        ROLLED REPEAT(i, count) {
            Index at = (first + i) * c_row;
            const float *own = rows + i * row;
            tile<1, n, 0, 1, c_row, true>(own, b, c + at, bits[i], more, finish.from(at));
        }
    }
}

// out (M, N) = a (M, K) @ b (K, N), and then `Finish`. `out` and `gate` are dense.
// `sparse` says that ReLU has zeroed much of `a`. Skipping those pays if `b` fills many vectors.
template <Index M, Index N, Index K, Index a_row, Index a_column, Index b_row, Index b_column,
          bool sparse = false>
KERNEL product(float *a, float *b, float *out, float *bias, float *gate, bool relu) {
    constexpr bool skip = sparse && LANES >= 8 && K % BITS == 0 && N % (4 * LANES) == 0;
    constexpr Index WIDTH = !skip ? ::WIDTH : N % (8 * LANES) ? 4 * LANES : 8 * LANES;
    constexpr Index DEPTH = skip ? BITS : ::DEPTH;
    auto columns = [=]<Index n>(Index j) {
        alignas(64) float packed[(K < DEPTH ? K : DEPTH) * padded(n)];
        for (Index k = 0; k < K; k += DEPTH) {
            Index depth = least(DEPTH, K - k);
            Finish finish = {bias ? bias + j : nullptr, gate ? gate + j : nullptr, relu};
            if (k + depth < K) finish = {};
            pack<n, b_row, b_column>(b + k * b_row + j * b_column, depth, packed);
            float *from = a + k * a_column, *to = out + j;
            if constexpr (skip) sparse_strip<M, n, a_row, a_column, N>(from, packed, to, k, finish);
            else strip<M, n, a_row, a_column, N>(from, packed, to, depth, k, finish);
        }
    };
    share(N > WIDTH && M * N * K >= 1 << 21, (N + WIDTH - 1) / WIDTH, [=](Index job) {
        if constexpr (N >= WIDTH)
            if (job < N / WIDTH) return columns.template operator()<WIDTH>(job * WIDTH);
        if constexpr (N % WIDTH) columns.template operator()<N % WIDTH>(job * WIDTH);
    });
}

// The same where `b` has the zeros, as the transpose of b' @ a'.
template <Index M, Index N, Index K, Index a_row, Index a_column, Index b_row, Index b_column>
KERNEL product_by_sparse(float *a, float *b, float *out, float *bias, float *gate, bool relu) {
    if constexpr (LANES >= 8 && (M | N | K) % BITS == 0 && M * N <= 1 << 18)
        if (!bias && !gate && !relu) {
            alignas(64) float turned[N * M];
            product<N, M, K, b_column, b_row, a_column, a_row, true>(b, a, turned, 0, 0, false);
            return pack<N, 1, M>(turned, M, out);
        }
    product<M, N, K, a_row, a_column, b_row, b_column>(a, b, out, bias, gate, relu);
}

// The same where `gate` has the zeros: only the entries that it keeps are worked out. That pays if
// a row of `a` fits in the registers.
template <Index M, Index N, Index K, Index a_row, Index a_column, Index b_row, Index b_column>
KERNEL product_gated(float *a, float *b, float *out, float *bias, float *gate, bool relu) {
    constexpr Index n = K > 128 ? 32 : 64, vectors = K / LANES;
    if constexpr (LANES == 16 && (N | K) % BITS == 0 && K >= 128 && K <= 256 && a_column == 1)
        if (!bias && !relu) return share(M * N * K >= 1 << 21, N / n, [=](Index job) {
            alignas(64) float packed[n * K];
            pack<K, b_column, b_row>(b + job * n * b_column, n, packed);
            Index next = nonzero<n>(gate + job * n);
            ROLLED REPEAT(i, M) {
                Index bits = next, at = i * N + job * n;
                if (i + 1 < M) next = nonzero<n>(gate + at + N);
                Vector row[vectors];
                UNROLL REPEAT(k, vectors) row[k] = load<LANES>(a + i * a_row + k * LANES);
                UNROLL REPEAT(j, n / LANES) store<LANES>(out + at + j * LANES, 0);
                for (; bits; bits &= bits - 1) {
                    Index j = __builtin_ctzll(bits);
                    Vector sum[2] = {};
                    UNROLL REPEAT(k, vectors)
                        sum[k % 2] += row[k] * load<LANES>(packed + j * K + k * LANES);
                    out[at + j] = gate[at + j] < 0 ? 0 : total(sum[0] + sum[1]);
                }
            }
        });
    product<M, N, K, a_row, a_column, b_row, b_column>(a, b, out, bias, gate, relu);
}

// out = (x - mean) * scale * weight + bias on each of M rows, with scale = 1 / sqrt(variance + eps).
template <Index M, Index N>
KERNEL layer_norm(float *__restrict x, float *__restrict weight, float *__restrict bias,
                  float *__restrict out, float *__restrict mean, float *__restrict scale,
                  float eps, bool relu) {
    REPEAT(i, M) {
        ANY_ORDER float sum = 0;
        REPEAT(j, N) sum += x[i * N + j];
        mean[i] = sum / N;
    }
    REPEAT(i, M) {
        ANY_ORDER float sum = 0;
        REPEAT(j, N) sum += (x[i * N + j] - mean[i]) * (x[i * N + j] - mean[i]);
        scale[i] = sum / N;
    }
    REPEAT(i, M) scale[i] = 1 / __builtin_sqrtf(scale[i] + eps);
    float floor = relu ? 0 : -__builtin_inff();
    REPEAT(i, M) REPEAT(j, N) {
        float y = (x[i * N + j] - mean[i]) * scale[i] * weight[j] + bias[j];
        out[i * N + j] = y < floor ? floor : y;
    }
}

// The gradients of `layer_norm`, given `grad`, that of its output. Those of weights may be null.
template <Index M, Index N>
KERNEL layer_norm_backward(float *__restrict grad, float *__restrict x, float *__restrict mean,
                           float *__restrict scale, float *__restrict weight, float *__restrict out,
                           float *__restrict d_weight, float *__restrict d_bias) {
    if (d_weight) REPEAT(j, N) d_weight[j] = d_bias[j] = 0;
    REPEAT(i, M) {
        auto normal = [&](Index j) { return (x[i * N + j] - mean[i]) * scale[i]; };
        float *g = grad + i * N, sum = 0, along = 0;
        REPEAT(j, N) {
            ANY_ORDER sum += g[j] * weight[j];
            along += g[j] * weight[j] * normal(j);
        }
        sum *= 1.f / N, along *= 1.f / N;
        REPEAT(j, N) out[i * N + j] = scale[i] * (g[j] * weight[j] - sum - normal(j) * along);
        if (d_weight) REPEAT(j, N) d_weight[j] += g[j] * normal(j), d_bias[j] += g[j];
    }
}

// out = (x - mean) * scale * weight + bias on each of N columns. In train mode it sets `mean` and
// `scale` from the M rows, and moves the running statistics. In eval mode those two are null.
template <Index M, Index N>
KERNEL batch_norm(float *__restrict x, float *__restrict weight, float *__restrict bias,
                  float *__restrict running_mean, float *__restrict running_var,
                  float *__restrict out, float *__restrict mean, float *__restrict scale,
                  float momentum, float eps, bool relu) {
    alignas(64) float centre[N] = {}, spread[N] = {}, gain[N];
    if (mean) {
        REPEAT(i, M) REPEAT(j, N) centre[j] += x[i * N + j] - x[j];  // exact for a constant column
        REPEAT(j, N) mean[j] = centre[j] = x[j] + centre[j] / M;
        REPEAT(i, M) REPEAT(j, N) spread[j] += (x[i * N + j] - centre[j]) * (x[i * N + j] - centre[j]);
        REPEAT(j, N) {
            running_mean[j] += momentum * (centre[j] - running_mean[j]);
            running_var[j] += momentum * (spread[j] / (M - 1) - running_var[j]);
            scale[j] = 1 / __builtin_sqrtf(spread[j] / M + eps);
            gain[j] = weight[j] * scale[j];
        }
    } else REPEAT(j, N) {
        centre[j] = running_mean[j];
        gain[j] = weight[j] / __builtin_sqrtf(running_var[j] + eps);
    }
    float floor = relu ? 0 : -__builtin_inff();
    REPEAT(i, M) REPEAT(j, N) {
        float y = (x[i * N + j] - centre[j]) * gain[j] + bias[j];
        out[i * N + j] = y < floor ? floor : y;
    }
}

// The gradients of `batch_norm`, of which any may be null. `spread` is its `scale` in train mode,
// and the running variance in eval mode.
template <Index M, Index N, bool train>
KERNEL batch_norm_backward(float *__restrict grad, float *__restrict x, float *__restrict weight,
                           float *__restrict mean, float *__restrict spread, float *__restrict out,
                           float *__restrict d_weight, float *__restrict d_bias, float eps) {
    alignas(64) float scale[N], sum[N] = {}, along[N] = {};
    REPEAT(j, N) scale[j] = train ? spread[j] : 1 / __builtin_sqrtf(spread[j] + eps);
    if (train || d_weight || d_bias) REPEAT(i, M) REPEAT(j, N) {
        sum[j] += grad[i * N + j];
        along[j] += grad[i * N + j] * (x[i * N + j] - mean[j]);
    }
    if (d_weight) REPEAT(j, N) d_weight[j] = along[j] * scale[j];
    if (d_bias) REPEAT(j, N) d_bias[j] = sum[j];
    REPEAT(j, N) sum[j] /= M, along[j] *= scale[j] * scale[j] / M, scale[j] *= weight[j];
    if (out) REPEAT(i, M) REPEAT(j, N) {
        float through_statistics = train ? sum[j] + (x[i * N + j] - mean[j]) * along[j] : 0;
        out[i * N + j] = (grad[i * N + j] - through_statistics) * scale[j];
    }
}

INLINE double power(double base, Index n) {
    double result = 1;
    for (; n > 0 && base > 1e-30; n /= 2, base *= base) result *= n % 2 ? base : 1;
    return n > 0 ? 0 : result;
}

// One step of Adam (arXiv 1412.6980, algorithm 1) on n weights. `step` is already counted.
KERNEL adam(Index n, float *__restrict weight, float *__restrict grad, float *__restrict mean,
            float *__restrict square, float *step, double *lr, double beta1, double beta2, float eps) {
    FlushDenormals flush;
    float rate = *lr / (1 - power(beta1, *step));
    float unbias = 1 / __builtin_sqrt(1 - power(beta2, *step));
    float new1 = 1 - beta1, new2 = 1 - beta2, old2 = beta2;
    REPEAT(i, n) {
        mean[i] += new1 * (grad[i] - mean[i]);
        square[i] = old2 * square[i] + new2 * grad[i] * grad[i];
        weight[i] -= rate * mean[i] / (__builtin_sqrtf(square[i]) * unbias + eps);
    }
}
