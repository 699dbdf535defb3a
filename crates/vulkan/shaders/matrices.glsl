// Cooperative matrices: square, and one to a subgroup.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

#define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, TILE, TILE, use>
#define SUMS MATRIX(float, gl_MatrixUseAccumulator)
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor
