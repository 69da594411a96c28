#include <math.h>
#include <stdint.h>
#include <string.h>

/* Whether all `count` values are finite. It reads the exponent bits, since -ffast-math removes calls to isfinite. */
static inline int ttn_are_finite(int count, const double *values) {
    while (count--) {
        uint64_t bits;
        memcpy(&bits, values + count, sizeof bits);
        if ((bits >> 52 & 0x7FF) == 0x7FF) return 0;
    }
    return 1;
}

/* Whether x is one of the `count` levels, up to a relative tolerance. */
static inline int ttn_is_level(double x, int count, const double *levels, double tolerance) {
    while (count--)
        if (fabs(x - levels[count]) <= tolerance * fabs(levels[count])) return 1;
    return 0;
}

static inline void ttn_fill_nan(int count, double *values) {
    while (count--) values[count] = NAN;
}

/* The mapped variable of an input, and its derivative. Kinds: 0 affine, 1 asinh, 2 logarithm. */
static inline double ttn_apply_map(int kind, double centre, double scale, double threshold, double x,
                                   double *derivative) {
    double u = (x - centre) / scale, below;
    if (kind == 0) {
        *derivative = 1 / scale;
        return u;
    }
    if (kind == 1) {
        *derivative = 1 / sqrt(1 + u * u) / scale;
        return asinh(u);
    }
    if (u >= threshold) {
        *derivative = 1 / u / scale;
        return log(u);
    }
    below = u / threshold - 1;
    *derivative = (2 - exp(below)) / threshold / scale;
    return log(threshold) + 2 * below - expm1(below);
}

/* Piecewise polynomials of t, whose coefficients have shape (cells, powers, rank). `derivatives` may be null. */
static inline void ttn_evaluate_leaf(int cells, int powers, int rank, const double *breaks, const double *origins,
                                     const double *coefficients, double t, double derivative, double *values,
                                     double *derivatives) {
    int cell = 0, last = cells - 1, p, r;
    while (cell < last) {
        int middle = (cell + last) / 2;
        if (t < breaks[middle]) last = middle; else cell = middle + 1;
    }
    t -= origins[cell];
    coefficients += cell * powers * rank;
    for (r = 0; r < rank; r++) {
        double value = 0, t_derivative = 0;
        for (p = powers - 1; p >= 0; p--) {
            t_derivative = t_derivative * t + value;
            value = value * t + coefficients[p * rank + r];
        }
        values[r] = value;
        if (derivatives) derivatives[r] = t_derivative * derivative;
    }
}

/* A node's functions from its two children's, through a core of shape (a, b, rank). */
static inline void ttn_send_up(int a, int b, int rank, const double *core, const double *left, const double *right,
                               double *values) {
    int i, j, r;
    for (r = 0; r < rank; r++) values[r] = 0;
    for (i = 0; i < a; i++)
        for (j = 0; j < b; j++, core += rank)
            for (r = 0; r < rank; r++) values[r] += left[i] * right[j] * core[r];
}

static inline double ttn_dot(int size, const double *first, const double *second) {
    double sum = 0;
    while (size--) sum += first[size] * second[size];
    return sum;
}

/* The derivatives with respect to the children's functions, from those with respect to the node's. */
static inline void ttn_send_down(int a, int b, int rank, const double *core, const double *left, const double *right,
                                 const double *above, double *to_left, double *to_right) {
    int i, j;
    memset(to_left, 0, a * sizeof(double));
    memset(to_right, 0, b * sizeof(double));
    for (i = 0; i < a; i++)
        for (j = 0; j < b; j++, core += rank) {
            double entry = ttn_dot(rank, core, above);
            to_left[i] += entry * right[j];
            to_right[j] += entry * left[i];
        }
}

/* A link, whose numbers are: pole, unit, power, last value, its overshoot and rate, lower and upper bounds. */
static inline double ttn_apply_link(const double *link, double t, double *derivative) {
    double power = link[2], inside = t < link[3] ? t : link[3], saturation = tanh((t - inside) * link[5]), y;
    double distance = power == 0 ? exp(inside) : power * inside > -1 ? exp(log1p(power * inside) / power) : 0;
    y = link[0] + link[1] * distance * (1 + link[4] * saturation);
    *derivative = distance > 0 && y > link[6] && y < link[7]
        ? link[1] * pow(distance, 1 - power) * (1 - saturation * saturation) : 0;
    return y < link[6] ? link[6] : y > link[7] ? link[7] : y;
}

/* One point of an aligned curve: cubic B-splines of shape (knots, count), weighted by 1, then values[1], values[2]...
   `derivatives` gets the derivatives with respect to the position, then to the weights.
   `position` must not be NaN. */
static inline double ttn_evaluate_curve(int knots, int count, const double *shapes, const double *values,
                                        double position, double *derivatives) {
    double clipped = position < -2 ? 0 : position + 2 > knots - 4 ? knots - 4 : position + 2;
    double y = 0, position_derivative = 0;
    int cell = (int)clipped, j;
    double f = clipped - cell, g = 1 - f;
    double w[4] = {g * g * g, 4 + f * f * (3 * f - 6), 4 + g * g * (3 * g - 6), f * f * f};
    double d[4] = {-3 * g * g, f * (9 * f - 12), g * (12 - 9 * g), 3 * f * f};
    for (j = 0; j < count; j++) {
        const double *s = shapes + cell * count + j;
        double window[4] = {s[0], s[count], s[2 * count], s[3 * count]}, weight = j ? values[j] : 1;
        derivatives[j] = ttn_dot(4, w, window) / 6;
        y += weight * derivatives[j];
        position_derivative += weight * ttn_dot(4, d, window) / 6;
    }
    derivatives[0] = position_derivative;
    return y;
}
