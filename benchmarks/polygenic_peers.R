# The R peers of benchmarks/polygenic.py: Rscript polygenic_peers.R METHOD BED INPUT OUTPUT THREADS
suppressMessages(library(bigsnpr))
words <- commandArgs(TRUE)
input <- data.table::fread(words[3], data.table = FALSE)
threads <- as.integer(words[5])
set.seed(1)
if (threads > 1) bigparallelr::set_blas_ncores(1)
read_calls <- function() snp_attach(snp_readBed(words[2], tempfile()))

# The penalty is tuned on ten folds. Gives the effect of a copy of a1.
lasso <- function() {
  G <- read_calls()$genotypes
  rows <- which(!is.na(input$y))
  fit <- big_spLinReg(G, input$y[rows], ind.train = rows, ncores = threads, warn = FALSE)
  beta <- numeric(ncol(G))
  beta[attr(fit, "ind.col")] <- summary(fit, best.only = TRUE)$beta[[1]]
  data.frame(beta)
}

# The settings and the filter on chains of bigsnpr's own tutorial. Linkage is cut into blocks, as
# its authors advise.
ldpred <- function() {
  study <- read_calls()
  correlations <- NULL
  scores <- c()
  for (chromosome in unique(study$map$chromosome)) {
    snps <- which(study$map$chromosome == chromosome)
    part <- snp_cor(study$genotypes, ind.col = snps, size = 200, ncores = threads)
    splits <- snp_ldsplit(part, thr_r2 = 0.02, min_size = 40, max_size = 200, max_r2 = 1)
    sizes <- splits$all_size[[which.min(splits$cost2 * (5 + splits$cost))]]
    blocks <- split(seq_along(snps), rep(seq_along(sizes), sizes))
    part <- Matrix::bdiag(lapply(blocks, function(block) part[block, block]))
    scores <- c(scores, Matrix::colSums(part^2))
    if (is.null(correlations)) correlations <- as_SFBM(part, tempfile(), compact = TRUE)
    else correlations$add_columns(part, nrow(correlations))
  }
  tests <- data.frame(beta = input$beta, beta_se = input$standard_error, n_eff = input$n)
  h2 <- snp_ldsc(scores, length(scores), (tests$beta / tests$beta_se)^2, tests$n_eff, blocks = NULL)
  chains <- snp_ldpred2_auto(
    correlations, tests, h2_init = max(h2[["h2"]], 0.01), vec_p_init = seq_log(1e-4, 0.2, 30),
    allow_jump_sign = FALSE, shrink_corr = 0.95, ncores = threads
  )
  ranges <- sapply(chains, function(chain) diff(range(chain$corr_est)))
  kept <- which(ranges > 0.95 * quantile(ranges, 0.95, na.rm = TRUE))
  data.frame(beta = rowMeans(sapply(chains[kept], function(chain) chain$beta_est)))
}

# A column of the input is a trait, named for the chromosome that holds its causes.
susie <- function() {
  study <- read_calls()
  sets <- NULL
  for (trait in seq_along(input)) {
    snps <- which(study$map$chromosome == sub("_.*", "", names(input)[trait]))
    fit <- susieR::susie(study$genotypes[, snps] + 0, input[[trait]])
    for (set in seq_along(fit$sets$cs))
      sets <- rbind(sets, data.frame(trait = trait - 1, set, snp = snps[fit$sets$cs[[set]]] - 1))
  }
  sets
}

data.table::fwrite(get(words[1])(), words[4])
